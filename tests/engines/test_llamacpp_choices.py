"""A form's choices: how they are spelled, and guessing them from the question."""

import json

import pytest

from appliance.engines.protocol import Grammar
from appliance.settings.model import Sampling
from tests.support.stepping import Bench
from tests.support.tiny_models import write_gguf

ROOMS = ["kitchen", "Hall", "études"]


def form(**choices):
    schema = {
        "type": "object",
        "properties": {name: {"enum": values} for name, values in choices.items()},
        "required": list(choices),
        "additionalProperties": False,
        "x-guidance": {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "},
    }
    return Grammar(f"start: %json {json.dumps(schema)}")


def filled(path, prompt, grammar, count=99, *, drafting=True, logprobs=None, **fields):
    bench = Bench(path, drafting=drafting, batch_size=128)
    job = bench.run(prompt, count, grammar=grammar, logprobs=logprobs, **fields)
    return [token.piece for token in bench.tokens[job]], bench.steps


@pytest.fixture(scope="module", params=["llama", "gemma3"])
def tiny(request, tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("models") / "tiny.gguf", request.param)[0]


@pytest.fixture(scope="module")
def smol(shared):
    return shared.models / shared.get("/models/smol")["files"][0]["path"]


@pytest.mark.parametrize("taken", ROOMS)
@pytest.mark.parametrize(
    ("question", "guessed"),
    [
        ("Dim the KITCHEN.", "kitchen"),
        ("hall, please", "Hall"),
        ("Les études ?", "études"),
        ("The kitchen or the hall?", None),
        ("Shall we buy a kit?", None),
    ],
)
def test_the_choice_that_the_question_names_saves_a_step(tiny, question, guessed, taken):
    order = tiny, list(question.encode()), form(room=ROOMS, on=[True, False])
    bias = {taken.encode()[0]: 100.0}
    plain, plain_steps = filled(*order, drafting=False, logit_bias=bias)
    drafted, steps = filled(*order, logit_bias=bias)
    assert drafted == plain
    assert json.loads(b"".join(plain))["room"] == taken
    assert plain_steps - steps == (guessed == taken)


@pytest.mark.parametrize("count", [10, 12, 24, 26, 99])
def test_right_and_wrong_guesses_leave_even_a_sampled_reply_as_it_is(tiny, count):
    order = tiny, list(b"hall on"), form(a=ROOMS, b=["on", "up"], c=[1, 2]), count
    for seed in range(8):
        sampling = Sampling(temperature=2, seed=seed)
        plain, _ = filled(*order, drafting=False, sampling=sampling)
        assert filled(*order, sampling=sampling)[0] == plain


def test_a_real_model_fills_several_named_fields_in_one_step(smol):
    prompt = "We need coffee from the market. As JSON: "
    grammar = form(item=["bread", "coffee"], shop=["bakery", "market"], now=[True, False])
    plain, _ = filled(smol, prompt, grammar, drafting=False, logprobs=0)
    _, steps_without_guesses = filled(smol, prompt, grammar, drafting=False)
    drafted, steps = filled(smol, prompt, grammar)
    assert drafted == plain
    assert steps == steps_without_guesses - 2


@pytest.mark.parametrize("logprobs", [None, 0])
@pytest.mark.parametrize(
    ("choices", "picked", "spelling"),
    [
        (["switch", "report"], "s", b"switch"),
        (["switch", "speak"], "s", b"s"),
        (["unavailable", "unaffected", "fine"], "un", b"un"),  # Not "una", which is no word.
    ],
)
def test_only_a_token_that_settles_a_word_is_respelled(smol, choices, picked, spelling, logprobs):
    [token] = Bench(smol).engine.tokenize(picked, add_special=False)
    bias = {token: 100.0}
    pieces, _ = filled(smol, "As JSON: ", form(do=choices), logprobs=logprobs, logit_bias=bias)
    assert pieces[pieces.index(b' "') + 1] == spelling
