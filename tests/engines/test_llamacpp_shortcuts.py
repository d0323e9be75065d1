"""Drafted and forced tokens save steps, and change nothing else."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.engines.llamacpp.drafting import Drafter
from appliance.engines.protocol import Grammar
from appliance.settings.model import Sampling
from tests.support.stepping import Bench, assert_same_but_for_near_ties, text
from tests.support.tiny_models import write_gguf

SCHEMA = {
    "type": "object",
    "properties": {"which_room": {"enum": ["kitchen", "hall"]}, "is_on": {"type": "boolean"}},
    "required": ["which_room", "is_on"],
    "additionalProperties": False,
    "x-guidance": {"whitespace_flexible": False},
}
FORM = Grammar(f"start: %json {json.dumps(SCHEMA)}")
NOTE = (
    "The cat has been fed twice today, whatever she tells you. Her tablets are in the drawer next "
    "to the fridge, and the vet expects us on Thursday at half past four."
)
COPY = f"<|im_start|>user\nRepeat this text exactly.\n\n{NOTE}<|im_end|>\n<|im_start|>assistant\n"
# Random weights repeat themselves only when they have few tokens to choose from.
FEW_TOKENS = dict.fromkeys(b"ab", 100.0)


@pytest.fixture(scope="module", params=["llama", "mamba", "gemma3"])
def tiny(request, tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("models") / "tiny.gguf", request.param)[0]


@pytest.fixture(scope="module")
def smol(shared):
    return shared.models / shared.get("/models/smol")["files"][0]["path"]


def written(path, prompt, count, *, drafting=True, **fields):
    bench = Bench(path, drafting=drafting)
    return bench.tokens[bench.run(prompt, count, **fields)], bench.steps


def test_copying_takes_few_steps_and_gives_the_same_text(smol):
    plain, plain_steps = written(smol, COPY, 32, drafting=False)
    drafted, steps = written(smol, COPY, 32)
    assert b"".join(token.piece for token in plain) in NOTE.encode()
    assert_same_but_for_near_ties(drafted, plain)
    assert steps < plain_steps / 2


@pytest.mark.parametrize("temperature", [0, 0.5])
def test_right_and_wrong_drafts_leave_even_a_sampled_reply_as_it_is(tiny, temperature):
    saved = 0
    for seed in range(4):
        order = {"sampling": Sampling(temperature=temperature, seed=seed), "logit_bias": FEW_TOKENS}
        plain, plain_steps = written(tiny, text(seed, 30), 200, drafting=False, **order)
        drafted, steps = written(tiny, text(seed, 30), 200, **order)
        assert_same_but_for_near_ties(drafted, plain)
        saved += plain_steps - steps
    assert (saved > 0) == (b"mamba" not in tiny.read_bytes()[:200])


def test_a_wrong_draft_is_not_left_in_the_cache(tiny):
    bench, prompt = Bench(tiny), list(b"abbabaabbbaaabab" * 3)
    for count in range(1, 40, 3):
        reply = bench.reply(bench.run(prompt, count, logit_bias=FEW_TOKENS))
        followed = [*prompt, *reply, 1, 2]
        expected, _ = written(tiny, followed, 4, drafting=False)
        assert_same_but_for_near_ties(bench.tokens[bench.run(followed, 4)], expected)


def assert_forcing_changes_nothing(path, prompt, count, **fields):
    # With logprobs every token has its own step.
    plain, plain_steps = written(path, prompt, count, drafting=False, grammar=FORM, **fields)
    forced, steps = written(path, prompt, count, grammar=FORM, logprobs=None, **fields)
    assert [token.piece for token in forced] == [token.piece for token in plain]
    assert steps < plain_steps


@pytest.mark.parametrize("count", [5, 99])
@pytest.mark.parametrize("settings", [{}, {"repeat_penalty": 3, "frequency_penalty": 2}], ids=str)
def test_forced_tokens_go_in_together(tiny, count, settings):
    for seed in range(3):
        sampling = Sampling(temperature=0, **settings)
        assert_forcing_changes_nothing(tiny, text(seed, 20), count, sampling=sampling)


@pytest.mark.parametrize("count", [1, 4, 99])
def test_what_a_form_begins_with_is_read_with_the_prompt(tiny, count):
    opening, prompt = Grammar('start: "Room: "'), text(0, 20)
    _, steps_for_the_prompt = written(tiny, prompt, 1)
    bench = Bench(tiny)
    first = bench.run(prompt, count, grammar=opening, logprobs=None)
    assert bench.steps == steps_for_the_prompt
    again = bench.run(prompt, count, grammar=opening, logprobs=None)
    assert bench.reply(first) == bench.reply(again) == b"Room: "[:count]
    assert bench.finished[first] == ("stop" if count == 99 else "length")
    assert bench.accepted[again].prompt_tokens == len(prompt) >= bench.cached[again]


def test_a_real_model_fills_a_form_the_same_with_forced_tokens(smol):
    assert_forcing_changes_nothing(smol, "The hall lamp is on. As JSON: ", 99)


@given(st.lists(st.integers(-2, 3) | st.just(2**31 - 1), min_size=1, max_size=80))
def test_a_draft_is_text_that_followed_the_same_ending(tokens):
    drafter = Drafter()
    for end in range(1, len(tokens) + 1):
        if draft := drafter.draft(known := tokens[:end]):
            passage = known[-3:] + draft
            assert min(draft) >= 0
            assert any(known[at : at + len(passage)] == passage for at in range(end))


def test_drafting_backs_off_while_drafts_miss_and_comes_back_when_they_hit():
    drafter, tokens = Drafter(), [*range(10), 99, *range(6)]
    assert drafter.draft(tokens) == [6, 7, 8]
    for _ in range(3):
        drafter.learn(drafted=3, accepted=0)
    assert drafter.draft(tokens) == []
    for _ in range(4):
        drafter.learn(drafted=3, accepted=3)
    assert drafter.draft(tokens) == [6, 7, 8]
