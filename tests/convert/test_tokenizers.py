from itertools import pairwise

import llama_cpp
import pytest
from tokenizers import Tokenizer

from appliance.core.errors import BadModelError
from appliance.models.convert.vocabulary import SAMPLES
from tests.convert.checkpoints import (
    CONFIGS,
    GPT2_SPLITTING,
    byte_level_tokenizer,
    tokenizer_json,
    write_checkpoint,
    write_json,
)
from tests.convert.running import converted, loaded, metadata
from tests.support.tiny_models import BYTE_TOKENS, TOKENS

ROOMY = CONFIGS["llama"] | {"vocab_size": 1500}
UNSEEN = "Hello there,  it's 20456 o'clock\n\nin Tromsø 🌙"
END_OF_TEXT, START, END = range(len(TOKENS) - 3, len(TOKENS))

# With a token for every pair of bytes in the samples, a change in splitting changes the tokens.
EVERY_PAIR = sorted(
    {f"{BYTE_TOKENS[a]} {BYTE_TOKENS[b]}" for text in SAMPLES for a, b in pairwise(text.encode())}
)


def in_turn(*splitters):
    return {"type": "Sequence", "pretokenizers": splitters}


def split_by(pattern):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}
    return in_turn(split | {"invert": False}, GPT2_SPLITTING | {"use_regex": False})


def words_and(digits):
    return split_by(
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def beginning_with(token, token_id):
    pieces = [
        {"SpecialToken": {"id": token, "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    ]
    return {
        "type": "TemplateProcessing",
        "single": pieces,
        "pair": [*pieces, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {token: {"id": token, "ids": [token_id], "tokens": [token]}},
    }


def sentencepiece_tokenizer(**parts):
    letters = list("▁abcdefghijklmnopqrstuvwxyzHT,'")
    merges = ["h e", "▁ t", "▁t he", "t h", "e r", "r e", "▁the re", "l l", "l o", "i n", "▁ in"]
    special = ["<unk>", "<s>", "</s>"]
    tokens = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), *letters]
    return tokenizer_json(
        # Ids run against the order of merging, so they are no stand-in for scores.
        tokens + [merge.replace(" ", "") for merge in reversed(merges)],
        [merge.split() for merge in merges],
        dict.fromkeys(special, True),
        model={"byte_fallback": True, "unk_token": "<unk>", "fuse_unk": True},
        post_processor=beginning_with("<s>", 1),
        **parts,
    )


def assert_tokenises_alike(checkpoint, path, text):
    reference = Tokenizer.from_file(str(checkpoint / "tokenizer.json")).compile()
    with loaded(path, vocab_only=True) as model:
        assert model.tokenize(text.encode(), special=True) == reference.encode(text).ids


@pytest.mark.parametrize(
    ("name", "splitter", "ignore_merges"),
    [
        ("gpt-2", GPT2_SPLITTING, False),
        ("smollm", in_turn({"type": "Digits", "individual_digits": True}, GPT2_SPLITTING), False),
        ("qwen2", words_and(r"\p{N}"), False),
        ("llama-bpe", words_and(r"\p{N}{1,3}"), True),
        ("dbrx", words_and(r"\p{N}{1,3}"), False),
    ],
)
def test_the_pre_tokenizer_is_recognised(tmp_path, name, splitter, ignore_merges):
    tokenizer = byte_level_tokenizer(
        EVERY_PAIR, pre_tokenizer=splitter, model={"ignore_merges": ignore_merges}
    )
    checkpoint = write_checkpoint(tmp_path / "model", ROOMY, tokenizer=tokenizer)
    model = converted(checkpoint)
    assert metadata(model)["tokenizer.ggml.pre"] == name
    assert_tokenises_alike(checkpoint, model, f"<|im_start|>{UNSEEN}<think><|im_end|>")


PREPEND = {"type": "Prepend", "prepend": "▁"}
REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}


@pytest.mark.parametrize(
    "parts",
    [
        {"normalizer": {"type": "Sequence", "normalizers": [PREPEND, REPLACE]}},
        {"normalizer": REPLACE},
        {"pre_tokenizer": METASPACE},
    ],
)
def test_sentencepiece_tokenizers(tmp_path, parts):
    checkpoint = write_checkpoint(tmp_path / "model", tokenizer=sentencepiece_tokenizer(**parts))
    assert_tokenises_alike(checkpoint, converted(checkpoint), f"{UNSEEN}</s>")


@pytest.mark.parametrize(
    "parts", [{"normalizer": {"type": "Lowercase"}}, {"pre_tokenizer": split_by(".{1,3}")}]
)
def test_a_tokenizer_beyond_llama_cpp_is_refused(tmp_path, parts):
    tokenizer = byte_level_tokenizer(EVERY_PAIR, **parts)
    with pytest.raises(BadModelError, match=r"cannot tokenise as.*Pull a GGUF"):
        converted(write_checkpoint(tmp_path / "model", ROOMY, tokenizer=tokenizer))


@pytest.mark.parametrize("adds", [True, False])
def test_bos_follows_what_the_tokenizer_does_not_what_its_config_says(tmp_path, adds):
    processor = beginning_with("<|im_start|>", START) if adds else None
    tokenizer = byte_level_tokenizer(post_processor=processor)
    checkpoint = write_checkpoint(tmp_path / "model", tokenizer=tokenizer)
    write_json(checkpoint / "tokenizer_config.json", {"add_bos_token": not adds})
    with loaded(converted(checkpoint), vocab_only=True) as model:
        assert model.tokenize(b"x") == [START] * adds + [ord("x")]


def test_only_special_added_tokens_are_control_tokens(tmp_path):
    with loaded(converted(write_checkpoint(tmp_path / "model")), vocab_only=True) as model:
        assert START not in model.tokenize(b"<|im_start|>", special=False)
        assert model.tokenize(b"<think>", special=False) == [END + 1]
        assert model.detokenize([START, END + 1]) == b"<think>"


def test_every_source_of_end_tokens_counts(tmp_path):
    checkpoint = write_checkpoint(tmp_path / "model", CONFIGS["llama"] | {"bos_token_id": START})
    write_json(checkpoint / "tokenizer_config.json", {"eos_token": {"content": "<|im_end|>"}})
    write_json(checkpoint / "generation_config.json", {"eos_token_id": [5, END, -1, 99_999, 6]})
    with loaded(converted(checkpoint), vocab_only=True) as model:
        vocab = llama_cpp.llama_model_get_vocab(model.model)
        ends = [token for token in range(320) if llama_cpp.llama_vocab_is_eog(vocab, token)]
        assert (model.token_bos(), model.token_eos()) == (START, END)
        assert ends == [5, 6, END_OF_TEXT, END]


def named(*names):
    return [{"name": name, "template": f"for {name}"} for name in names]


@pytest.mark.parametrize(
    ("in_config", "in_file", "expected"),
    [
        (None, None, {}),
        ("plain", None, {"": "plain"}),
        ("stale", "fresh", {"": "fresh"}),
        (named("tool_use", "default"), None, {"": "for default", ".tool_use": "for tool_use"}),
        (named("rag"), None, {"": "for rag", ".rag": "for rag"}),
    ],
)
def test_chat_templates(tmp_path, in_config, in_file, expected):
    checkpoint = write_checkpoint(tmp_path / "model")
    write_json(checkpoint / "tokenizer_config.json", {"chat_template": in_config})
    if in_file:
        (checkpoint / "chat_template.jinja").write_text(in_file)
    key = "tokenizer.chat_template"
    found = metadata(converted(checkpoint))
    assert {name.removeprefix(key): it for name, it in found.items() if key in name} == expected
