"""What the tokenizer files beside a model add to its findings."""

from pathlib import Path

from msgspec.structs import replace

from appliance.engines.model_info import ModelInfo
from appliance.engines.vocabulary import HfVocabulary
from appliance.models.convert.checkpoint import read_optional_json
from appliance.models.convert.tokenizer_files import Token, TokenizerConfig, chat_templates
from appliance.models.prompt_formats import prompt_format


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
