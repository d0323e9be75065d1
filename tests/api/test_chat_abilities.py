"""Tools, schemas, reasoning and images in chat completions."""

import json
from typing import Literal

import openai
import pydantic
import pytest

from tests.support import house as scene
from tests.support.daemon import error_of
from tests.support.house import ASK, CALLS, SENTENCE, THOUGHT, photo_url, streamed

PATH = "/v1/chat/completions"
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": schema}}
    for name, schema in scene.TOOLS.items()
]
HELLO = {"model": "talker", "messages": [{"role": "user", "content": ASK}]}
ORDER = HELLO | {"model": "butler", "tools": TOOLS, "reasoning_effort": "low"}
BABBLE = HELLO | {"model": "babbler", "seed": 1, "max_tokens": 400}


class Verdict(pydantic.BaseModel):
    room: Literal["hall", "shed"]
    lit: bool


def ask(house, body, stream=False):
    if not stream:
        return house.openai.chat.completions.create(**body)
    with house.openai.chat.completions.stream(**body) as events:
        return events.get_final_completion()


def calls_of(choice):
    calls = choice.message.tool_calls or []
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


def saying(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


def image(url):
    return {"type": "image_url", "image_url": {"url": url, "detail": "low"}}


def called_with(arguments):
    call = {"function": {"name": "turn_off", "arguments": arguments}}
    turns = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Off."}]
    return {"messages": HELLO["messages"] + turns}


@pytest.mark.parametrize("stream", [False, True])
def test_reasoning_text_and_calls_arrive_apart(house, stream):
    choices = ask(house, ORDER | {"n": 2}, stream).choices
    for choice in choices:
        assert (choice.message.reasoning_content, choice.message.content) == (THOUGHT, SENTENCE)
        assert choice.message.reasoning == THOUGHT
        assert (calls_of(choice), choice.finish_reason) == (CALLS, "tool_calls")
    assert len({call.id for choice in choices for call in choice.message.tool_calls}) == 4


def test_a_stream_with_calls_has_the_order_that_home_assistant_needs(house):
    *chunks, usage, done = (
        data
        for _, data in streamed(house, PATH, ORDER | {"stream_options": {"include_usage": True}})
    )
    role, *deltas, finish = (chunk["choices"][0]["delta"] for chunk in chunks)
    assert (role, finish, done) == ({"role": "assistant", "content": ""}, {}, "[DONE]")
    kinds = [kind for kind, *_ in deltas]
    assert kinds == sorted(kinds, key=["reasoning_content", "content", "tool_calls"].index)
    calls = [call for delta in deltas for call in delta.get("tool_calls", [])]
    assert [(call["index"], call["type"], call["function"]) for call in calls] == [
        (0, "function", {"name": "turn_off", "arguments": '{"name":"Lamp"}'}),
        (1, "function", {"name": "start_timer", "arguments": "{}"}),
    ]
    reasons = [chunk["choices"][0]["finish_reason"] for chunk in chunks]
    assert reasons == [None] * (len(chunks) - 1) + ["tool_calls"]
    assert usage["choices"] == [] and usage["usage"]["completion_tokens"] > 0
    assert {chunk["id"] for chunk in chunks} == {usage["id"]}


def test_parallel_calls_can_be_forbidden(house):
    assert calls_of(ask(house, ORDER | {"parallel_tool_calls": False}).choices[0]) == CALLS[:1]


def test_a_model_that_only_babbles_still_makes_a_required_or_named_call(house):
    body = BABBLE | {"tools": TOOLS, "parallel_tool_calls": False}
    [choice] = ask(house, body | {"tool_choice": "required"}).choices
    assert calls_of(choice)[0] in CALLS and choice.message.content is None
    for call in CALLS:
        named = {"type": "function", "function": {"name": call[0]}}
        assert calls_of(ask(house, body | {"tool_choice": named}).choices[0]) == [call]


def test_being_cut_off_inside_a_call_is_no_error(house):
    body = BABBLE | {"tools": TOOLS, "tool_choice": "required", "max_tokens": 3}
    [choice] = ask(house, body).choices
    assert (choice.finish_reason, choice.message.content, calls_of(choice)) == ("length", "", [])


def test_a_choice_of_a_missing_tool_is_refused_before_any_stream(house):
    named = {"type": "function", "function": {"name": "open_tap"}}
    with pytest.raises(openai.BadRequestError, match="open_tap"):
        ask(house, ORDER | {"tool_choice": named}, stream=True)


def test_a_reply_goes_back_in_as_history(house):
    said = ask(house, ORDER).choices[0].message
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": text}
        for call, text in zip(said.tool_calls, ["Off.", "Ticking."], strict=True)
    ]
    messages = [
        {"role": "developer", "content": "Be brief."},
        *HELLO["messages"],
        said.model_dump(),  # With all its nulls.
        *results,
        {"role": "user", "content": "Thanks."},
    ]
    size = scene.prime(house, scene.ERRAND)
    usage = ask(house, HELLO | {"messages": messages, "reasoning_effort": "high"}).usage
    assert (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens) == (size, size - 1)


@pytest.mark.parametrize(
    ("switches", "thinks"),
    [
        ({}, False),
        ({"reasoning_effort": "none"}, False),
        ({"reasoning_effort": "medium"}, True),
        ({"chat_template_kwargs": {"enable_thinking": True}}, True),
        ({"chat_template_kwargs": {"enable_thinking": "false"}, "reasoning_effort": "max"}, False),
        ({"chat_template_kwargs": {"enable_thinking": None}, "reasoning_effort": "max"}, True),
    ],
)
def test_reasoning_is_off_unless_asked_for(house, switches, thinks):
    prompt = f"<|im_start|>user\n{ASK}<|im_end|>\n<|im_start|>assistant\n"
    expected = house.complete("talker", prompt if thinks else f"{prompt}<think></think>").json()
    usage = house.http.post(PATH, json=HELLO | switches).json()["usage"]
    assert usage["prompt_tokens"] == expected["usage"]["prompt_tokens"]


def test_a_schema_holds_the_reply(house):
    reply = house.openai.chat.completions.parse(**BABBLE, response_format=Verdict)
    assert isinstance(reply.choices[0].message.parsed, Verdict)


def test_json_mode_gives_an_object(house):
    closing = {"logit_bias": {ord("}"): 100}, "response_format": {"type": "json_object"}}
    assert json.loads(ask(house, BABBLE | closing).choices[0].message.content) == {}


def test_a_null_in_a_schema_stays_one(house):
    schema = {"properties": {"lit": {"const": None}}, "required": ["lit"], "type": "object"}
    wanted = {"type": "json_object", "schema": schema | {"additionalProperties": False}}
    text = house.text("babbler", max_tokens=100, response_format=wanted)
    assert json.loads(text) == {"lit": None}


def test_nulls_count_as_absent_at_every_depth(house):
    function = {"name": "turn_off", "description": None, "parameters": None, "strict": None}
    call = {"id": None, "type": None, "function": {"name": "turn_off", "arguments": None}}
    body = {
        "messages": [
            {"role": "user", "content": [{"type": None, "text": ASK, "image_url": None}]},
            {"role": "assistant", "content": None, "tool_calls": [call], "reasoning": None},
            {"role": "tool", "content": None, "tool_call_id": None, "name": None},
        ],
        "tools": [{"type": None, "function": function}],
        "response_format": {"type": None, "json_schema": None},
        "stream_options": {"include_usage": None},
        "logit_bias": {"5": None},
    }
    assert ask(house, HELLO | body).choices[0].message.content == SENTENCE


@pytest.mark.parametrize("arguments", ["", " {} ", "null", {}, '{"n": 1' + "0" * 30 + "}"])
def test_earlier_arguments_are_read_as_servers_write_them(house, arguments):
    assert ask(house, HELLO | called_with(arguments)).choices[0].message.content == SENTENCE


def test_the_reply_depends_on_the_image_and_on_its_place(house):
    def odds(*parts):
        body = saying(*parts) | {"model": "seer", "max_tokens": 1, "logprobs": True}
        return round(ask(house, body).choices[0].logprobs.content[0].logprob, 2)

    text = {"type": "text", "text": "Who?"}
    usual = odds(text, image(photo_url()))
    assert odds(text, {"type": "image_url", "image_url": scene.photo()}) == usual
    assert usual != odds(text, image(photo_url(1)))
    assert usual != odds(image(photo_url()), text)


def test_the_list_says_which_models_see(house):
    seeing = {m.id: m.architecture["input_modalities"] for m in house.openai.models.list()}
    assert (seeing["seer"], seeing["talker"]) == (["text", "image"], ["text"])


def test_a_text_model_refuses_an_image(house):
    error = error_of(house.http.post(PATH, json=HELLO | saying(image(photo_url()))), 400)
    assert error["code"] == "unsupported" and "image" in error["message"]


URL = "messages[0].content[0].image_url.url"


@pytest.mark.parametrize(
    ("change", "param"),
    [
        ({"tools": {}}, "tools"),
        ({"tools": [{"type": "function", "function": {}}]}, "tools[0].function.name"),
        ({"tools": [{"function": {"name": "a", "parameters": 1}}]}, "tools[0].function.parameters"),
        ({"tools": [{"type": "namespace", "tools": []}]}, "tools[0].name"),
        ({"tools": [{"type": "namespace", "name": "n" * 257}]}, "tools[0].name"),
        ({"tool_choice": "always"}, "tool_choice"),
        ({"tool_choice": {"type": "allowed_tools"}}, "tool_choice.type"),
        ({"functions": [{"name": " "}]}, "functions[0].name"),
        ({"parallel_tool_calls": "some"}, "parallel_tool_calls"),
        ({"reasoning_effort": "lots"}, "reasoning_effort"),
        ({"chat_template_kwargs": {"enable_thinking": []}}, "chat_template_kwargs.enable_thinking"),
        ({"response_format": {"type": "yaml"}}, "response_format.type"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        (saying({"type": "text", "text": 7}), "messages[0].content[0].text"),
        (saying({"type": "input_audio"}), "messages[0].content[0].type"),
        (saying({"type": "image_url"}), "messages[0].content[0].image_url"),
        (saying(image("https://camera.invalid/porch.jpg")), URL),
        (saying(image("data:image/png;base64,???")), URL),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_wrong_value_names_its_field(house, change, param):
    error = error_of(house.http.post(PATH, json=HELLO | change), 400)
    assert error["param"] == param and f"`{param}`" in error["message"]
