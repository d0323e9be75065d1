"""Whatever a model, another server or the NPU's runtime may write."""

import json

import msgspec
import pytest

from appliance.chat.families import FAMILIES
from appliance.chat.reply_format import ReasoningTags, ReplyFormat
from appliance.core.events import Token
from appliance.core.request import ToolCall
from appliance.engines.protocol import EngineOutput
from appliance.engines.remote.server import RemoteServer
from appliance.engines.remote.stream import ReplyStream
from appliance.engines.rkllm.failures import explain
from tests.fuzz.mutation import garbled, reshaped, spliced, survives
from tests.support.replies import MARKS, read, tokens

pytestmark = pytest.mark.fuzz

FRAGMENTS = [
    *MARKS,
    *"{}[]()<>\"'\\,:=\n\0 -*`é🙂9",
    *("\\u12", "\\ud800", "\\N{", "\\x", "1e999", "NaN", "null", "True", "99999", "1j", "b'"),
    *("```", '{"a":', '"name":', '"arguments":', "<function=", "<parameter=", "</parameter>"),
]
ARGUMENTS = {"area": 'the "den"\n', "level": 30, "on": True, "shades": [0.5, {"a": None}]}
TOOLS = {
    "light": {"area": ["string"], "level": ["integer"], "on": ["boolean"], "shades": ["array"]}
}


@pytest.mark.parametrize("family", FAMILIES)
def test_replies(family):
    calls = FAMILIES[family].write([ToolCall("", "light", ARGUMENTS)] * 2)

    def attempt(chance):
        thought = chance.choice(("", "<think>Hm.</think>\n", "Done. "))
        text = spliced(chance, thought + calls, FRAGMENTS)
        reply = tokens(text, chance.choice(((), MARKS)), range(0, len(text), chance.randint(3, 40)))
        if chance.random() < 0.2:
            reply.insert(chance.randrange(len(reply) + 1), Token(chance.randbytes(2)))
        reading = ReplyFormat(
            reasoning_tags=ReasoningTags("<think>", "</think>"),
            thinking=chance.random() < 0.1,
            family=family,
            tools=chance.choice((TOOLS, TOOLS, {})),
            max_calls=chance.randrange(3),
            json=chance.random() < 0.1,
        )
        stop = chance.choice(((), ("\n\n", "🙂")))
        events = read(reading, reply, chance.choice(("stop", "stop", "length")), stop=stop)
        msgspec.json.decode(msgspec.json.encode(events))

    survives(attempt, 1000)


def test_another_servers_stream():
    call = {"index": 0, "id": "c", "function": {"name": "light", "arguments": '{"on": true}'}}
    scores = {"tokens": ["a"], "token_logprobs": [-0.5], "top_logprobs": [{"b": -1.0}]}
    scored = {"content": [{"token": "a", "logprob": -0.5, "bytes": [97], "top_logprobs": []}]}
    chunks = [
        {"choices": [{"delta": {"reasoning": "Hm.", "content": "a"}, "logprobs": scored}]},
        {"choices": [{"text": "a", "logprobs": scores}], "error": None},
        {"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]},
        {"usage": {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 1}}},
    ]
    server = RemoteServer("http://127.0.0.1:1/v1", "")

    def attempt(chance):
        stream = "".join(
            f"data: {json.dumps(reshaped(chance, chunk) if chance.random() < 0.3 else chunk)}\n\n"
            for chunk in chunks
        ).encode()
        relay = ReplyStream(1, server)
        stream = garbled(chance, stream) if chance.random() < 0.3 else stream
        reports = [*relay.feed(stream), *relay.end()]
        msgspec.json.decode(msgspec.json.encode(reports), type=list[EngineOutput])

    survives(attempt, 3000)


def test_the_complaints_of_the_npu_runtime():
    printed = (
        "I rkllm: rknpu driver version: 0.9.6\nE rkllm: failed to malloc npu memory, errno: 14\n"
        "E rkllm: max_context[9] must be less than the model's max_context_limit[4096]\n"
    )

    def attempt(chance):
        text = spliced(chance, printed[: chance.randrange(300)], [*FRAGMENTS, "{version}"])
        assert 0 < len(explain(text, "1.3.0", "load it").message) < 1500

    survives(attempt, 2000)
