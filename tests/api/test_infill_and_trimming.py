"""`suffix` and `n_keep` in text completions."""

import pytest

from tests.support.daemon import Daemon, error_of
from tests.support.tiny_models import TOKENS
from tests.support.tiny_vision import write_variant

BEFORE, AFTER, MIDDLE = map(TOKENS.index, ["<|im_start|>", "<|endoftext|>", "Hello"])


def add_infill_tokens(writer):
    for name, token in {"pre": BEFORE, "suf": AFTER, "mid": MIDDLE}.items():
        writer.add_uint32(f"tokenizer.ggml.fim_{name}_token_id", token)


@pytest.fixture(scope="module")
def editor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("editor")
    with Daemon(folder) as daemon:
        daemon.add("coder", write_variant(folder / "c.gguf", add_infill_tokens), overflow="trim")
        yield daemon


def test_a_suffix_asks_for_the_middle(editor):
    reply = editor.openai.completions.create(
        model="coder", prompt="x = ", suffix=";", temperature=0, max_tokens=8
    )
    assert reply.choices[0].text == editor.text("coder", [BEFORE, *b"x = ", AFTER, *b";", MIDDLE])


def test_llama_servers_infill_asks_for_the_same(editor):
    body = {"input_prefix": "x", "prompt": " = ", "input_suffix": ";", "input_extra": []}
    reply = editor.http.post("/infill", json=body | {"temperature": 0, "n_predict": 8}).json()
    assert reply["content"] == editor.text("coder", [BEFORE, *b"x = ", AFTER, *b";", MIDDLE])
    assert reply["tokens_evaluated"] == 8


def test_a_suffix_needs_text_and_a_model_that_was_taught_it(editor, house):
    assert error_of(editor.complete("coder", [1, 2], suffix=";"), 400)["param"] == "prompt"
    assert error_of(house.complete("babbler", suffix=";"), 400)["code"] == "unsupported"


def test_n_keep_is_the_start_that_survives_trimming(editor):
    start = list(range(100, 200))
    response = editor.complete("coder", start + [7] * 900, n_keep=50)
    assert "x-rockling-trimmed" in response.headers
    usage = editor.complete("coder", start).json()["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == 50


def test_a_prompt_that_has_to_stay_whole_is_not_trimmed(editor):
    assert editor.text("coder", n_keep=-1) == editor.text("coder")
    refusal = error_of(editor.complete("coder", [7] * 900, n_keep=-1), 400)
    assert refusal["code"] == "context_length_exceeded"
    body = {"model": "coder", "prompt": "x" * 900, "raw": True, "options": {"num_keep": -1}}
    assert editor.http.post("/api/generate", json=body).json() == {"error": refusal["message"]}
