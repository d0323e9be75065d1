import pytest

from appliance.core.errors import ContextLengthError, UnsupportedError
from appliance.core.request import Infill
from appliance.engines.protocol import ESCAPE
from tests.support.parrot import write_parrot
from tests.support.stepping import Bench, text
from tests.support.tiny_models import TOKENS
from tests.support.tiny_vision import write_variant

BEFORE, AFTER, MIDDLE = map(TOKENS.index, ["<|im_start|>", "<|endoftext|>", "Hello"])


def add_infill_tokens(writer):
    for name, token in {"pre": BEFORE, "suf": AFTER, "mid": MIDDLE}.items():
        writer.add_uint32(f"tokenizer.ggml.fim_{name}_token_id", token)


def test_an_infill_is_plain_text_between_the_models_own_tokens(tmp_path):
    bench = Bench(write_variant(tmp_path / "coder.gguf", add_infill_tokens))
    infill = bench.run(Infill("x<|im_end|>", "z"))
    expected = [BEFORE, *b"x<|im_end|>", AFTER, *b"z", MIDDLE]
    assert bench.accepted[infill].prompt_tokens == len(expected)
    assert bench.tokens[bench.run(expected)] == bench.tokens[infill]


def test_a_model_without_infill_tokens_says_so(tiny_file):
    with pytest.raises(UnsupportedError, match="suffix"):
        Bench(tiny_file).submit(Infill("a", "b"))


@pytest.mark.parametrize(
    ("keep", "count", "end", "written"),
    [(10, 8, 238, 8), (0, 8, 248, 8), (56, 4096, 100, 100), (254, 8, 1, 1), (10, 0, 245, 0)],
)
def test_a_long_prompt_keeps_its_start_and_its_end(tiny_file, keep, count, end, written):
    bench, prompt = Bench(tiny_file), text(1, 400)
    job = bench.run(prompt, count, keep=keep)
    accepted = bench.accepted[job]
    assert (accepted.prompt_tokens, accepted.dropped_tokens) == (keep + end, 400 - keep - end)
    assert len(bench.tokens[job]) == written
    assert bench.cached[bench.run(prompt[:keep] + prompt[-end:], 1)] == keep + end - 1


def test_a_prompt_is_cut_only_if_it_has_to_be_and_can_be(tiny_file):
    bench = Bench(tiny_file)
    assert bench.accepted[bench.run(text(1, 255), keep=4)].dropped_tokens == 0
    for keep in (None, 255, 1000):
        with pytest.raises(ContextLengthError, match="400 tokens"):
            bench.submit(text(1, 400), keep=keep)


def test_an_escaped_token_is_text_even_if_the_file_calls_it_user_defined(tmp_path):
    engine = Bench(write_parrot(tmp_path / "parrot.gguf", ["<|user|>"])).engine
    assert len(engine.tokenize("a<|user|>b", add_special=False)) == 3
    assert engine.tokenize(f"a{ESCAPE}<|user|>b", add_special=False) == [*b"a<|user|>b"]
