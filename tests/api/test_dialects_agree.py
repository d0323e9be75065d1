"""What one dialect forgives, refuses or can do, the others do too."""

import json

import pytest

from tests.support import house as scene
from tests.support.daemon import error_of
from tests.support.dialects import QUESTION, ROUTES, post, prompt_size
from tests.support.house import ASK, CALLS, ERRAND, SENTENCE, THOUGHT, prime
from tests.support.ollama_wire import refusal_of

TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": schema}}
    for name, schema in scene.TOOLS.items()
]


@pytest.mark.parametrize("route", ROUTES)
def test_a_role_is_read_in_any_case(house, route):
    def size(*roles):
        return prompt_size(post(house, route, [{"role": role, "content": ASK} for role in roles]))

    assert size("Developer", " USER ") == size("system", "user") > size("user")
    response = post(house, route, [{"role": "king", "content": ASK}])
    assert response.status_code == 400 and "[0].role` has to be one of" in response.text


@pytest.mark.parametrize("route", ROUTES)
def test_a_blank_sampler_is_absent(house, route):
    blank = {"temperature": "", "seed": None}
    assert SENTENCE in post(house, route, options=blank, **blank).text


@pytest.mark.parametrize(("word", "on"), [("High", True), ("xhigh", True), ("none", False)])
def test_the_same_words_switch_reasoning(house, word, on):
    expected = prompt_size(post(house, "/api/chat", think=on))
    assert expected != prompt_size(post(house, "/api/chat", think=not on))
    for route, switch in [
        ("/api/chat", {"think": word}),
        ("/v1/chat/completions", {"reasoning_effort": word}),
        ("/v1/responses", {"reasoning": {"effort": word}}),
    ]:
        assert prompt_size(post(house, route, **switch)) == expected


@pytest.mark.parametrize("route", ROUTES)
def test_earlier_arguments_are_an_object_or_its_text_or_count_as_none(house, route):
    def size(arguments):
        call = {"name": "turn_off", "arguments": arguments}
        block = {"type": "tool_use", "name": "turn_off", "input": arguments}
        turn = {
            "/v1/responses": {"type": "function_call", **call},
            "/v1/messages": {"role": "assistant", "content": [block]},
        }.get(route, {"role": "assistant", "tool_calls": [{"function": call}]})
        return prompt_size(post(house, route, [*QUESTION, turn, *QUESTION]))

    assert size('{"name": "Lamp"}') == size({"name": "Lamp"}) > size(None)
    assert size('{"name": "\\ud83c"}') == size({"name": "\ufffd"})
    for garbled in ('{"name": "La', "{'name': 1}", "[]", [], '{"a":' * 65 + "1" + "}" * 65):
        assert size(garbled) == size(None)


def test_ollamas_chat_takes_a_tool_choice(house):
    def called(choice):
        asked = {"model": "babbler", "tools": TOOLS, "options": {"seed": 1, "num_predict": 400}}
        message = post(house, "/api/chat", tool_choice=choice, **asked).json()["message"]
        return {call["function"]["name"] for call in message.get("tool_calls", [])}

    assert [called(tool) for tool in TOOLS] == [{name} for name in scene.TOOLS]
    assert called("required") and not called("none")


def test_a_turn_of_thinking_is_the_reasoning_of_the_next(house):
    calls = [{"function": {"name": name, "arguments": json.dumps(given)}} for name, given in CALLS]
    messages = [
        *QUESTION,
        {"role": "thinking", "content": THOUGHT},
        {"role": "assistant", "content": SENTENCE, "tool_calls": calls},
        {"role": "tool", "content": "Off."},
        {"role": "tool", "content": "Ticking."},
        {"role": "user", "content": "Thanks."},
    ]
    response = post(house, "/api/chat", messages, system="Be brief.", think=True)
    assert prompt_size(response) == prime(house, ERRAND)


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/v1/completions"])
@pytest.mark.parametrize("field", ["grammar", "json_schema", "guided_json", "structured_outputs"])
def test_another_servers_constraint_is_not_dropped_in_silence(house, route, field):
    error = error_of(post(house, route, prompt=ASK, **{field: {"type": "object"}}), 400)
    assert error["param"] == field and "`response_format`" in error["message"]


def test_a_base_url_with_a_stray_v1_is_explained_in_the_callers_dialect(house):
    assert "has no path" in refusal_of(house.http.get("/v1/api/tags"), 404)
    error = post(house, "/v1/v1/messages").json()["error"]
    assert error["type"] == "not_found_error" and "has no path" in error["message"]
