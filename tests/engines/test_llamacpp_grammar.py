import json

import gguf
import pytest
from llguidance import LLParserLimits

from appliance.core.errors import InvalidRequestError
from appliance.engines.protocol import Failed, Finished, Grammar
from appliance.settings.model import Sampling
from tests.support.stepping import Bench, text
from tests.support.tiny_models import CONTROL_TOKENS, TOKENS
from tests.support.tiny_vision import write_variant

SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 6}, "on": {"type": "boolean"}},
    "required": ["name", "on"],
    "additionalProperties": False,
    "x-guidance": {"whitespace_flexible": False},
}
OBJECT = Grammar(f"start: %json {json.dumps(SCHEMA)}")
START, END, HELLO, WORLD = map(TOKENS.index, ["<|im_start|>", "<|im_end|>", "Hello", "Ġworld"])
QUOTE = TOKENS.index("Ġand")


@pytest.fixture(scope="module")
def bench(tiny_file):
    return Bench(tiny_file)


def ask(bench, lark, trigger=None, count=30, **fields):
    fields = {"ignore_eos": False} | fields
    job = bench.run("Say", count, grammar=Grammar(lark, trigger), **fields)
    return bench.reply(job), bench.finished[job]


@pytest.mark.parametrize("ignore_eos", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0},
        {"temperature": 0, "repeat_penalty": 1.5, "frequency_penalty": 1},
        {"temperature": 2, "top_k": 0, "top_p": 1, "min_p": 0},
        {"temperature": 1, "top_k": 1},
        {"temperature": 1, "typical_p": 0.3},
        {"temperature": 1, "mirostat": 1},
        {"temperature": 1, "mirostat": 2},
    ],
    ids=str,
)
def test_every_sampler_keeps_to_a_schema(bench, settings, ignore_eos):
    for seed in range(5):
        sampling, bias = Sampling(seed=seed, **settings), {END: 100.0, ord("}"): -100.0}
        job = bench.run(
            text(seed, 5),
            99,
            grammar=OBJECT,
            sampling=sampling,
            logit_bias=bias,
            ignore_eos=ignore_eos,
        )
        assert list(json.loads(bench.reply(job))) == ["name", "on"]
        assert bench.finished[job] == "stop"


def test_a_reply_ends_where_the_form_allows_and_no_sooner(bench):
    eager = {END: 100.0, TOKENS.index("<|endoftext|>"): 100.0}
    assert ask(bench, "start: /7{3,}/", logit_bias=eager) == (b"777", "stop")
    assert ask(bench, "start: /7{3,}/", count=5, ignore_eos=True) == (b"77777", "length")
    assert ask(bench, 'start: "77"', count=2) == (b"77", "stop")
    assert ask(bench, 'start: ""', ignore_eos=True) == (b"", "stop")


def test_a_bias_chooses_among_what_is_allowed(bench):
    for digit in b"123":
        reply, _ = ask(bench, "start: /[1-3]/", logit_bias={digit: 50.0, ord("4"): 100.0})
        assert reply == bytes([digit])


def test_logprobs_stay_the_models_own(bench):
    free = bench.tokens[bench.run("Say", 1)][0]
    held = bench.tokens[bench.run("Say", 1, grammar=Grammar('start: "7"'))][0]
    assert held.alternatives == free.alternatives
    assert held.logprob < free.logprob


def test_control_tokens_are_named_and_user_defined_ones_are_text(tmp_path):
    def rename(writer):
        kinds = gguf.TokenType
        types = [kinds.CONTROL if token in CONTROL_TOKENS else kinds.NORMAL for token in TOKENS]
        tokens = list(TOKENS)
        tokens[HELLO], types[HELLO] = "<tool_call>", kinds.USER_DEFINED
        tokens[WORLD], types[WORLD] = "[ARGS]", kinds.CONTROL
        tokens[QUOTE], types[QUOTE] = '<|"|>', kinds.USER_DEFINED
        writer.add_token_list(tokens)
        writer.add_token_types(types)

    bench = Bench(write_variant(tmp_path / "caller.gguf", rename))
    lark = 'start: "<tool_call>" <|"|> <ARGS> <|im_start|> <|im_end|> "<|im_end|>"'
    tokens = bench.tokens[bench.run("Say", 30, grammar=Grammar(lark))]
    assert [(token.piece, token.control) for token in tokens] == [
        (b"<tool_call>", False),
        (b'<|"|>', False),
        (b"[ARGS]", True),
        (b"<|im_start|>", True),
        (b"<|im_end|>", True),
        *((bytes([byte]), False) for byte in b"<|im_end|>"),
    ]


@pytest.mark.parametrize(
    ("favourite", "trigger", "form", "reply"),
    [
        (HELLO, "Hello", "!", b"Hello!"),
        (HELLO, "He", "llo!", b"Hello!"),
        (HELLO, "He", "llo", b"Hello"),
        (HELLO, "oHelloH", "ello!", b"HelloHelloHello!"),
        (START, "<|im_start|>", "!", b"<|im_start|>!"),
    ],
)
def test_the_form_starts_right_after_the_trigger(bench, favourite, trigger, form, reply):
    assert ask(bench, f'start: "{form}"', trigger, logit_bias={favourite: 100.0}) == (reply, "stop")


def test_a_token_that_overshoots_the_trigger_wrongly_gives_way_to_the_next_best(bench):
    bias = {HELLO: 100.0, TOKENS.index("He"): 60.0}
    assert ask(bench, 'start: "y!"', "He", logit_bias=bias) == (b"Hey!", "stop")


def test_a_reply_without_its_trigger_is_free(bench):
    assert ask(bench, 'start: "x"', "never")[0] == bench.reply(bench.run("Say", 30))
    assert ask(bench, 'start: "x"', "never", logit_bias={END: 100.0}) == (b"", "stop")


def test_a_form_survives_being_swapped_out(bench):
    digits = Grammar('start: "[" /[0-9]{150}/ "]"')
    jobs = [bench.submit(text(seed, 20), 200, grammar=digits) for seed in range(4)]
    bench.drain()
    for job in jobs:
        assert (len(bench.reply(job)), bench.reply(job)[-1:]) == (152, b"]")


@pytest.mark.parametrize("lark", ["start: (", "start: <nope>", 'start: %json {"type": "colour"}'])
def test_a_bad_grammar_is_refused(bench, lark):
    with pytest.raises(InvalidRequestError, match="cannot be held to the schema"):
        bench.submit("Say", grammar=Grammar(lark))
    assert not bench.engine.busy


def test_a_grammar_that_outgrows_its_limits_fails_alone(bench, monkeypatch):
    monkeypatch.setattr(
        "appliance.engines.llamacpp.grammar._LIMITS", LLParserLimits(max_items_in_row=30)
    )
    held = bench.submit("Say", 99, grammar=Grammar('start: a\na: a a | "7" | "8"'))
    free, reports = bench.submit("Other", 99), []
    while bench.engine.busy:
        reports += bench.engine.step()
    [failed] = [report for report in reports if isinstance(report, Failed)]
    assert (failed.job, failed.failure.code) == (held, "invalid_request")
    assert Finished(free, "length") in reports
