"""The tokenizer files beside a model, as far as conversion and inspection need them."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from appliance.engines.model_info import ModelInfo
from appliance.engines.vocabulary import HfVocabulary
from appliance.models.convert.checkpoint import read_optional_json, read_text
from appliance.models.prompt_formats import prompt_format

TokenId = Annotated[int, msgspec.Meta(ge=0)]


class Token(msgspec.Struct):
    content: str
    special: bool = False


class AddedToken(Token, kw_only=True):
    id: TokenId


class TokenizerModel(msgspec.Struct):
    type: str = "BPE"
    vocab: dict[str, TokenId] | list[object] = {}  # A list in Unigram models.
    merges: list[str | tuple[str, str]] = []
    unk_token: str | None = None
    byte_fallback: bool = False
    ignore_merges: bool = False


class TokenizerFile(msgspec.Struct):
    model: TokenizerModel
    added_tokens: list[AddedToken] = []


class NamedTemplate(msgspec.Struct):
    name: str
    template: str


class TokenizerConfig(msgspec.Struct):
    bos_token: str | Token | None = None
    eos_token: str | Token | None = None
    added_tokens_decoder: dict[TokenId, Token] = {}
    chat_template: str | list[NamedTemplate] | None = None


class _GenerationIds(msgspec.Struct):
    bos_token_id: int | list[int] | None = None
    eos_token_id: int | list[int] | None = None


def special_ids(
    folder: Path, config: TokenizerConfig, tokens: list[str]
) -> tuple[list[int], list[int]]:
    """The ids that begin a text and those that end one, the most trusted first."""
    named = [config, read_optional_json(folder / "special_tokens_map.json", TokenizerConfig)]
    numbered = [
        read_optional_json(folder / name, _GenerationIds)
        for name in ("generation_config.json", "config.json")
    ]

    def resolve(*mentions: str | Token | int | list[int] | None) -> list[int]:
        ids: list[int] = []
        for mention in mentions:
            match mention:
                case str(text) | Token(content=text) if text in tokens:
                    ids.append(tokens.index(text))
                case int():
                    ids.append(mention)
                case list():
                    ids.extend(mention)
        return [token for token in dict.fromkeys(ids) if 0 <= token < len(tokens)]

    return (
        resolve(*(it.bos_token for it in named), *(it.bos_token_id for it in numbered)),
        resolve(*(it.eos_token for it in named), *(it.eos_token_id for it in numbered)),
    )


def chat_templates(folder: Path, config: TokenizerConfig) -> dict[str, str]:
    """Templates by name. If there are any, one is called `default`."""
    if (file := folder / "chat_template.jinja").exists():
        return {"default": read_text(file)}
    if not config.chat_template:
        return {}
    if isinstance(config.chat_template, str):
        return {"default": config.chat_template}
    named = {it.name: it.template for it in config.chat_template}
    return {"default": config.chat_template[0].template} | named


def with_tokenizer(info: ModelInfo, folder: Path) -> ModelInfo:
    vocabulary = HfVocabulary(folder / "tokenizer.json")
    config = read_optional_json(folder / "tokenizer_config.json", TokenizerConfig)
    named = read_optional_json(folder / "special_tokens_map.json", TokenizerConfig)
    template = chat_templates(folder, config).get("default")
    chats = prompt_format(info.architecture, template, vocabulary.controls).learnt
    return replace(
        info,
        kind="completion" if info.kind == "chat" and not chats else info.kind,
        vocabulary=vocabulary.size,
        template=template,
        bos=_spelling(config.bos_token or named.bos_token),
        eos=_spelling(config.eos_token or named.eos_token),
        control_tokens=tuple(sorted(filter(None, vocabulary.controls))),
        longest_token=vocabulary.longest_token,
    )


def _spelling(token: str | Token | None) -> str:
    return token.content if isinstance(token, Token) else token or ""
