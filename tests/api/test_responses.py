import itertools
import json
from typing import Literal

import openai
import pydantic
import pytest

from tests.support import house as scene
from tests.support.daemon import error_of
from tests.support.house import ASK, CALLS, SENTENCE, THOUGHT, photo_url, server_events, streamed

PATH = "/v1/responses"
TOOLS = [{"type": "function", "name": k, "parameters": v} for k, v in scene.TOOLS.items()]
HELLO = {"model": "talker", "input": ASK}
ORDER = HELLO | {"model": "butler", "tools": TOOLS, "reasoning": {"effort": "low"}}
BABBLE = HELLO | {"model": "babbler", "temperature": 0, "max_output_tokens": 400}
ENDLESS = HELLO | {"model": "endless", "max_output_tokens": 10**6, "stream": True}


class Verdict(pydantic.BaseModel):
    room: Literal["hall", "shed"]


def ask(house, body, stream=False):
    if not stream:
        return house.openai.responses.create(**body)
    with house.openai.responses.stream(**body) as events:
        return events.get_final_response()


def calls_of(response):
    calls = [item for item in response.output if item.type == "function_call"]
    return [(call.name, json.loads(call.arguments)) for call in calls]


def saying(*parts):
    return {"input": [{"role": "user", "content": list(parts)}]}


def test_a_request_as_n8n_sends_it(house):
    turns = [{"type": "message", "role": role, "content": ASK} for role in ("system", "user")]
    response = ask(house, HELLO | {"input": turns, "text": {}, "metadata": {"flow": "7"}})
    assert (response.status, response.output_text) == ("completed", SENTENCE)
    assert (response.model, response.metadata) == ("talker", {"flow": "7"})
    assert response.usage.total_tokens == response.usage.input_tokens + 3


@pytest.mark.parametrize("stream", [False, True])
def test_reasoning_text_and_calls_are_items_of_their_own(house, stream):
    response = ask(house, ORDER, stream)
    assert [item.type for item in response.output[:2]] == ["reasoning", "message"]
    assert (response.output[0].content[0].text, response.output_text) == (THOUGHT, SENTENCE)
    assert calls_of(response) == CALLS
    assert 0 < response.usage.output_tokens_details.reasoning_tokens < response.usage.output_tokens
    assert len({item.id for item in response.output}) == 4
    assert {item.status for item in response.output} == {response.status} == {"completed"}


def test_the_whole_sequence_of_events(house):
    names, events = zip(*streamed(house, PATH, ORDER), strict=True)
    assert [event["type"] for event in events] == list(names)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))

    def item(*inner):
        return ["output_item.added", *inner, "output_item.done"]

    def text(kind):
        return item("content_part.added", f"{kind}.delta", f"{kind}.done", "content_part.done")

    call = item("function_call_arguments.delta", "function_call_arguments.done")
    assert [name.removeprefix("response.") for name, _ in itertools.groupby(names)] == [
        *("created", "in_progress", *text("reasoning_text"), *text("output_text")),
        *(*call, *call, "completed"),
    ]
    output = events[-1]["response"]["output"]
    assert [e["item"] for e in events if e["type"] == "response.output_item.done"] == output
    written = dict.fromkeys((item["id"] for item in output), "")
    for event in events:
        if "delta" in event:
            written[event["item_id"]] += event["delta"]
    assert list(written.values()) == [THOUGHT, SENTENCE, '{"name":"Lamp"}', "{}"]


def test_a_reply_that_reaches_its_limit_is_incomplete(house):
    *_, last = house.openai.responses.create(**HELLO, max_output_tokens=1, stream=True)
    assert last.type == "response.incomplete"
    for response in (last.response, ask(house, HELLO | {"max_output_tokens": 1})):
        assert response.status == response.output[0].status == "incomplete"
        assert response.incomplete_details.reason == "max_output_tokens"
        assert response.output_text == "Right away"


def test_output_goes_back_in_as_input(house):
    output = ask(house, ORDER).output
    results = zip(output[2:], ["Off.", [{"type": "input_text", "text": "Ticking."}]], strict=True)
    items = [
        {"role": "user", "content": ASK},
        *(item.model_dump() for item in output),  # With all their nulls.
        *({"type": "function_call_output", "call_id": c.call_id, "output": r} for c, r in results),
        {"role": "user", "content": [{"type": "input_text", "text": "Thanks."}]},
    ]
    size = scene.prime(house, scene.ERRAND)
    body = {"input": items, "instructions": "Be brief.", "reasoning": {"effort": "high"}}
    usage = ask(house, HELLO | body).usage
    assert (usage.input_tokens, usage.input_tokens_details.cached_tokens) == (size, size - 1)


def test_a_named_tool_is_called_once(house):
    named = {"type": "function", "name": "start_timer"}
    body = BABBLE | {"tools": TOOLS, "tool_choice": named, "parallel_tool_calls": False}
    response = ask(house, body)
    assert calls_of(response) == CALLS[1:] and len(response.output) == 1
    assert response.tool_choice.name == "start_timer"


def test_a_schema_holds_the_reply(house):
    response = house.openai.responses.parse(**BABBLE, text_format=Verdict)
    assert isinstance(response.output_parsed, Verdict)


def test_an_image_reaches_the_model(house):
    def seen(seed):
        body = saying({"type": "input_image", "image_url": photo_url(seed), "detail": "auto"})
        return ask(house, body | {"model": "seer", "max_output_tokens": 16}).output_text

    assert seen(0) != seen(1)


def test_a_stream_that_fails_ends_with_the_cause(house):
    with house.http.stream("POST", PATH, json=ENDLESS) as response:
        events = server_events(response.iter_lines())
        house.admin.delete(f"/requests/{next(events)[1]['response']['id']}").raise_for_status()
        *_, (_, error), (name, failed) = events
    assert (error["type"], error["code"]) == ("error", "request_cancelled")
    assert (name, failed["response"]["status"]) == ("response.failed", "failed")

    stream = house.openai.responses.create(**ENDLESS)
    house.admin.delete(f"/requests/{next(stream).response.id}")
    with pytest.raises(openai.APIError, match="The owner stopped it"):
        list(stream)


@pytest.mark.parametrize(
    ("change", "param"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": {"id": "conv_1"}}, "conversation"),
        ({"background": True}, "background"),
        ({"tools": [{"type": "function"}]}, "tools[0].name"),
        ({"tool_choice": {"type": "file_search"}}, "tool_choice.type"),
        ({"input": None}, "input"),
        ({"input": []}, "input"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0].type"),
        ({"input": [{"content": "Hi"}]}, "input[0].role"),
        ({"input": [{"type": "function_call", "arguments": "{}"}]}, "input[0].name"),
        (saying({"type": "input_file", "file_id": "file_1"}), "input[0].content[0].type"),
        (saying({"type": "input_image", "file_id": "file_1"}), "input[0].content[0].image_url"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        ({"reasoning": {"effort": 3}}, "reasoning.effort"),
        ({"max_output_tokens": "many"}, "max_output_tokens"),
        ({"temperature": -1}, "temperature"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_refusal_names_its_field(house, change, param):
    error = error_of(house.http.post(PATH, json=HELLO | {"stream": True} | change), 400)
    assert error["param"] == param and f"`{param}`" in error["message"]
