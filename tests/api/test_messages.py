import itertools
from typing import Literal

import anthropic
import pydantic
import pytest

from tests.support import house as scene
from tests.support.house import ASK, CALLS, SENTENCE, THOUGHT, photo, streamed

PATH = "/v1/messages"
TOOLS = [{"name": name, "input_schema": schema} for name, schema in scene.TOOLS.items()]
THINK = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
HELLO = {"model": "talker", "max_tokens": 400, "messages": [{"role": "user", "content": ASK}]}
ORDER = HELLO | THINK | {"model": "butler", "tools": TOOLS}
BABBLE = HELLO | {"model": "babbler", "extra_body": {"temperature": 0}}


class Verdict(pydantic.BaseModel):
    room: Literal["hall", "shed"]


def ask(house, body, stream=False):
    if not stream:
        return house.anthropic.messages.create(**body)
    with house.anthropic.messages.stream(**body) as events:
        return events.get_final_message()


def calls_of(message):
    return [(block.name, block.input) for block in message.content if block.type == "tool_use"]


def saying(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


def image(seed):
    source = {"type": "base64", "media_type": "image/png", "data": photo(seed)}
    return {"type": "image", "source": source}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("change", "text", "reason", "sequence"),
    [
        ({}, SENTENCE, "end_turn", None),
        ({"max_tokens": 1}, "Right away", "max_tokens", None),
        ({"stop_sequences": ["never", "señ"]}, "Right away, ", "stop_sequence", "señ"),
        ({"stop_sequences": ["Right"]}, "", "stop_sequence", "Right"),
    ],
)
def test_a_reply_says_why_it_ended(house, stream, change, text, reason, sequence):
    message = ask(house, HELLO | change, stream)
    assert [block.text for block in message.content] == [text]
    assert (message.stop_reason, message.stop_sequence) == (reason, sequence)


@pytest.mark.parametrize("stream", [False, True])
def test_thinking_text_and_calls_are_blocks_of_their_own(house, stream):
    message = ask(house, ORDER, stream)
    assert (message.content[0].thinking, message.content[1].text) == (THOUGHT, SENTENCE)
    assert (calls_of(message), message.stop_reason) == (CALLS, "tool_use")


def test_the_whole_sequence_of_events(house):
    names, events = zip(*streamed(house, PATH, ORDER), strict=True)
    assert [event["type"] for event in events] == list(names)
    block = ["content_block_start", "content_block_delta", "content_block_stop"]
    assert [name for name, _ in itertools.groupby(name for name in names if name != "ping")] == [
        *("message_start", *block * 4, "message_delta", "message_stop")
    ]
    starts = [event for event in events if event["type"] == "content_block_start"]
    assert [start["index"] for start in starts] == [0, 1, 2, 3]
    assert starts[2]["content_block"]["input"] == {}
    assert events[0]["message"]["usage"]["input_tokens"] > 0


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_goes_back_in_as_history_and_usage_shows_the_cache(house, stream):
    content = ask(house, ORDER).content
    results = zip(content[2:], ["Off.", [{"type": "text", "text": "Ticking."}]], strict=True)
    answers = [{"type": "tool_result", "tool_use_id": c.id, "content": r} for c, r in results]
    messages = [
        *HELLO["messages"],
        {"role": "assistant", "content": [block.model_dump() for block in content]},
        {"role": "user", "content": [*answers, {"type": "text", "text": "Thanks."}]},
    ]
    system = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    body = THINK | {"model": "talker", "system": system, "messages": messages}
    size = scene.prime(house, scene.ERRAND)
    usage = ask(house, body | {"max_tokens": 9}, stream).usage
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (1, size - 1)
    assert house.anthropic.messages.count_tokens(**body).input_tokens == size


def test_the_count_includes_tools(house):
    usage = ask(house, ORDER).usage
    body = {name: value for name, value in ORDER.items() if name != "max_tokens"}
    counted = house.anthropic.messages.count_tokens(**body).input_tokens
    assert counted == usage.input_tokens + usage.cache_read_input_tokens


def test_the_model_learns_that_a_tool_failed(house):
    def size(**result):
        call = {"type": "tool_use", "id": "a", "name": "turn_off", "input": None}
        turns = [
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", **result}]},
        ]
        body = {"model": "talker", "messages": HELLO["messages"] + turns}
        return house.anthropic.messages.count_tokens(**body).input_tokens

    assert size(content="No lamp", is_error=True) == size(content="Error:\nNo lamp", is_error=None)


@pytest.mark.parametrize(
    ("choice", "allowed"),
    [({"type": "any"}, CALLS), *(({"type": "tool", "name": call[0]}, [call]) for call in CALLS)],
)
def test_a_call_can_be_demanded(house, choice, allowed):
    body = BABBLE | {"tools": TOOLS, "tool_choice": choice | {"disable_parallel_tool_use": True}}
    [call] = calls_of(ask(house, body))
    assert call in allowed


def test_a_schema_holds_the_reply(house):
    message = house.anthropic.messages.parse(**BABBLE, output_format=Verdict)
    assert isinstance(message.parsed_output, Verdict)


def test_an_image_reaches_the_model(house):
    def seen(seed):
        return ask(house, saying(image(seed)) | {"model": "seer", "max_tokens": 16}).content[0].text

    assert seen(0) != seen(1)


def test_errors_are_raised_before_and_during_a_stream(house):
    with pytest.raises(anthropic.NotFoundError, match="claude-9") as refusal:
        ask(house, HELLO | {"model": "claude-9"}, stream=True)
    assert refusal.value.body["error"]["type"] == "not_found_error"

    stream = ask(house, HELLO | {"model": "endless", "max_tokens": 10**6, "stream": True})
    house.admin.delete(f"/requests/{next(stream).message.id}").raise_for_status()
    with pytest.raises(anthropic.APIStatusError, match="The owner stopped it"):
        list(stream)


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"messages": []}, "messages"),
        (
            {"messages": [*HELLO["messages"], {"role": "Assistant", "content": "{"}]}
            | {"output_config": {"format": {"schema": {}}}},
            "messages",
        ),
        ({"messages": [{"role": "tool", "content": "Hi"}]}, "messages[0].role"),
        (saying({"text": "Hi"}), "messages[0].content[0].type"),
        (saying({"type": "document", "source": {"type": "base64"}}), "messages[0].content[0].type"),
        (saying({"type": "image"}), "messages[0].content[0].source"),
        (
            saying({"type": "image", "source": {"type": "url", "url": "https://a.invalid/b.png"}}),
            "messages[0].content[0].source.url",
        ),
        (saying({"type": "tool_use", "input": {}}), "messages[0].content[0].name"),
        (
            saying({"type": "tool_result", "content": [{"type": "audio"}]}),
            "messages[0].content[0].content[0].type",
        ),
        ({"system": 7}, "system"),
        ({"stop_sequences": [7]}, "stop_sequences[0]"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"tools": [{"input_schema": {}}]}, "tools[0].name"),
        ({"tools": [{"name": "a", "input_schema": []}]}, "tools[0].input_schema"),
        ({"tool_choice": {"type": "tool"}}, "tool_choice.name"),
        ({"thinking": {"type": "deeply"}}, "thinking.type"),
        ({"output_config": {"format": {"type": "json_schema"}}}, "output_config.format.schema"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_refusal_names_its_field(house, change, field):
    response = house.http.post(PATH, json=HELLO | change)
    assert (response.status_code, response.json()["type"]) == (400, "error")
    error = response.json()["error"]
    assert error["type"] == "invalid_request_error" and f"`{field}`" in error["message"]


def test_a_silent_stream_is_kept_alive_by_pings(house):
    body = HELLO | {"model": "endless", "max_tokens": 10**6, "stream": True}
    with house.http.stream("POST", PATH, json=body) as response, house.frozen("endless"):
        assert ("ping", {"type": "ping"}) in scene.server_events(response.iter_lines())
