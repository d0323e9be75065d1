import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from appliance.engines.protocol import ESCAPE
from appliance.engines.rkllm.transcript import Transcript
from appliance.engines.vocabulary import HfVocabulary
from appliance.models.formats.registry import inspect
from tests.support import hub
from tests.support.npu import write_rkllm, write_tokenizer


@pytest.fixture(scope="module")
def real_file():
    return hub.checkpoint(hub.SMOLLM) / "tokenizer.json"


@pytest.fixture(scope="module")
def real(real_file):
    return HfVocabulary(real_file), Tokenizer.from_file(str(real_file)).compile()


@given(st.text(st.characters(min_codepoint=32, max_codepoint=0x3000, codec="utf-8")))
def test_a_real_tokenizer_is_followed_with_and_without_escapes(real, text):
    vocabulary, reference = real
    tokens = vocabulary.encode(f"<|im_start|>{text}", add_special=True)
    assert tokens == reference.encode(f"<|im_start|>{text}").ids
    escaped = vocabulary.encode(f"<|im_start|>{text}{ESCAPE}<|im_end|>", add_special=True)
    assert [token for token in escaped if token in vocabulary.controls.values()] == tokens[:1]
    assert b"".join(map(vocabulary.piece, tokens)).decode(errors="replace") == vocabulary.decode(
        tokens
    )


@given(st.lists(st.tuples(st.binary(max_size=4), st.integers(-1, 10**6), st.booleans())))
def test_any_callbacks_stay_within_the_limit(real, callbacks):
    transcript = Transcript(real[0], 5)
    tokens = [transcript.feed(*callback) for callback in callbacks if not transcript.ending]
    assert len(list(filter(None, tokens))) <= 5


def test_a_long_table_is_no_runaway():
    transcript = Transcript(None, 10**6)
    for row in range(200):
        for piece in [b"|", b" 0 "] * 20 + [b"%d\n" % row]:
            transcript.feed(piece, 0, True)
    assert transcript.ending is None


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json", "config.json"])
@pytest.mark.parametrize("content", [b"", b"[1]", b"\xff", b'{"model": 3, "head_dim": -1'])
def test_a_damaged_companion_is_named(tmp_path, name, content):
    write_tokenizer(tmp_path)
    (tmp_path / name).write_bytes(content)
    assert name in inspect(write_rkllm(tmp_path / "m.rkllm")).problem


def sentencepiece(tmp_path, **changes):
    words = ["<s>", "\u2581", "a", "\u2581a", *(f"<0x{byte:02X}>" for byte in range(256))]
    path = write_tokenizer(tmp_path)[0]
    file = json.loads(path.read_text())
    text = {"Sequence": {"id": "A", "type_id": 0}}
    file |= {
        "added_tokens": [file["added_tokens"][0] | {"id": 0, "content": "<s>"}],
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"},
        "pre_tokenizer": None,
        "decoder": {"type": "ByteFallback"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, text],
            "pair": [text, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
        },
    }
    vocab = {word: token for token, word in enumerate(words)}
    file["model"] |= {"vocab": vocab, "merges": ["\u2581 a"], "byte_fallback": True}
    path.write_text(json.dumps(file | changes))
    return HfVocabulary(path)


@pytest.mark.parametrize("scheme", ["first", "always", "never"])
@pytest.mark.parametrize("text", ["a<s>a a", "<s> a<s><s>\na", "<s>a<s>"])
def test_an_escape_adds_no_space_elsewhere(tmp_path, scheme, text):
    spaces = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": scheme}
    vocabulary = sentencepiece(tmp_path, normalizer=None, pre_tokenizer=spaces | {"split": False})
    plain = vocabulary.encode(f"{text}<x>", add_special=False)
    assert vocabulary.encode(f"{text}{ESCAPE}<x>", add_special=False) == plain


def test_a_sentencepiece_tokenizer_gives_bytes_and_one_bos(tmp_path):
    vocabulary = sentencepiece(tmp_path)
    tokens = vocabulary.encode("a aé", add_special=True)
    assert tokens == vocabulary.encode("<s>a aé", add_special=True)
    assert list(map(vocabulary.piece, tokens)) == [b"<s>", b"a", b" a", b"\xc3", b"\xa9"]


def test_turn_marks_count_as_controls_although_not_flagged_so(tmp_path):
    path = write_tokenizer(tmp_path)[0]
    path.write_text(path.read_text().replace('"special": true', '"special": false'))
    vocabulary = HfVocabulary(path)
    assert vocabulary.encode("<|im_end|>", add_special=False) == [260]
    assert vocabulary.encode(f"{ESCAPE}<|im_end|>", add_special=False) == list(b"<|im_end|>")


def test_a_token_id_that_would_take_all_memory_is_refused(tmp_path):
    path = write_tokenizer(tmp_path)[0]
    path.write_text(path.read_text().replace('"x": 120', f'"x": {2**22}'))
    assert "tokenizer.json cannot be read" in inspect(write_rkllm(tmp_path / "m.rkllm")).problem
