"""What coding agents and older clients send beside plain functions and text, in each dialect."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.api.bodies import decode_json
from appliance.chat.tool_names import under_own_name, with_plain_names
from appliance.core.request import Chat, Tool, ToolCall
from tests.support import house as scene
from tests.support.dialects import (
    CHAT,
    MESSAGES,
    OLLAMA,
    QUESTION,
    RESPONSES,
    ROUTES,
    post,
    prompt_size,
)
from tests.support.house import ASK, CALLS, SENTENCE, streamed

LAMP = scene.TOOLS["turn_off"]
BABBLE = {"model": "babbler", "temperature": 0, "parallel_tool_calls": False}


def function(route, name="turn_off"):
    if route == MESSAGES:
        return {"name": name, "input_schema": LAMP}
    tool = {"name": name, "parameters": LAMP}
    return {"type": "function", **(tool if route == RESPONSES else {"function": tool})}


def choice_of(route, name):
    return {"type": "tool", "name": name} if route == MESSAGES else function(route, name)


def foreign_tools(route):
    if route == MESSAGES:
        kinds = {"web_search_20250305": "web_search", "bash_20250124": "apply_patch"}
        return [{"type": kind, "name": name} for kind, name in kinds.items()]
    custom = {"name": "apply_patch", "format": {"type": "text"}}
    nested = custom if route == RESPONSES else {"custom": custom}
    return [{"type": "web_search"}, {"type": "custom", **nested}]


def prompt_of(house, messages, **fields):
    return post(house, "/apply-template", messages, **fields).raise_for_status().json()["prompt"]


def size(house, route, *turns, **fields):
    return prompt_size(post(house, route, list(turns or QUESTION), **fields))


def user(content):
    return {"role": "user", "content": content}


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize("route", ROUTES)
def test_built_in_and_free_form_tools_are_skipped_with_a_notice(house, route):
    plain = post(house, route, tools=[function(route)])
    mixed = post(house, route, tools=[*foreign_tools(route), function(route)])
    assert prompt_size(mixed) == prompt_size(plain)
    assert mixed.headers["x-rockling-skipped-tools"] == "web_search, apply_patch"
    assert "x-rockling-skipped-tools" not in plain.headers


@pytest.mark.parametrize("route", ROUTES)
def test_a_skipped_tool_cannot_be_required(house, route):
    tools, any_tool = foreign_tools(route), {"type": "any"} if route == MESSAGES else "required"
    for fields in (
        {"tools": tools, "tool_choice": any_tool},
        {"tools": [*tools, function(route)], "tool_choice": choice_of(route, "web_search")},
    ):
        response = post(house, route, **fields)
        assert response.status_code == 400 and "free-form tool (web_search" in response.text


def test_a_call_into_a_namespace_comes_back_with_it_and_can_be_sent_again(house):
    def namespace(name):
        tools = [function(RESPONSES), {"type": "custom", "name": "hum"}]
        return {"type": "namespace", "name": name, "description": "A room.", "tools": tools}

    asked = BABBLE | {"tools": [namespace("hall")], "tool_choice": function(RESPONSES)}
    [call] = house.openai.responses.create(input=ASK, **asked).output
    assert (call.namespace, call.name, json.loads(call.arguments)) == ("hall", *CALLS[0])
    events = [event for _, event in streamed(house, RESPONSES, asked | {"input": ASK})]
    items = [event["item"] for event in events if "item" in event]
    assert [(item["namespace"], item["name"]) for item in items] == [("hall", "turn_off")] * 2

    sent = call.model_dump()
    flat = sent | {"namespace": None, "name": "hall__turn_off"}
    later = {"type": "additional_tools", "role": "developer", "tools": [namespace("shed")]}
    both = [function(RESPONSES, f"{room}__turn_off") for room in ("hall", "shed")]
    assert size(house, RESPONSES, later, sent, *QUESTION, tools=[namespace("hall")]) == size(
        house, RESPONSES, flat, *QUESTION, tools=both
    )


@pytest.mark.parametrize("route", ROUTES)
def test_a_tool_is_called_by_whatever_name_it_has(house, route):
    name = "Turn Ada's lamp <off> (now)"
    tools = [function(route, name)]
    response = post(house, route, tools=tools, tool_choice=choice_of(route, name), **BABBLE)
    assert f'"name":"{name}"' in response.text


def test_the_model_reads_an_odd_name_plainly_everywhere(house):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "Lamp off"}}]}
    prompt = prompt_of(house, [*QUESTION, call, user("Again")], tools=[function(CHAT, "Lamp off")])
    assert prompt.count('"Lamp_off"') == 2


@given(st.lists(st.text("a _2(", min_size=1, max_size=3), unique=True))
def test_plain_names_lead_back_to_their_own_tools(names):
    tools = [Tool(name, "", {}) for name in names]
    plain = [tool.name for tool in with_plain_names(Chat([], tools=tools)).tools]
    assert all(re.fullmatch(r"\w+", name) for name in plain)
    assert [under_own_name(ToolCall("", name, {}), tools).name for name in plain] == names


@pytest.mark.parametrize("route", ROUTES)
def test_an_unknown_block_gives_its_text_or_nothing_but_media_are_refused(house, route):
    found = {"type": "search_result", "source": "a", "title": "Eggs", "content": [text("Six.")]}
    ledger = {"type": "ledger_entry", "id": 7, "text": None, "content": {"tokens": 3}}
    blocks = user([ledger, found, text(ASK)])
    assert size(house, route, blocks) == size(house, route, user(f"Eggs\na\nSix.\n{ASK}"))
    for kind in ("input_audio", "video_url", "file", "imageUrl", "audio-url"):
        response = post(house, route, [user([{"type": kind}])])
        assert response.status_code == 400 and "content[0].type` is" in response.text


def test_media_outside_a_message_are_not_lost_in_silence(house):
    for item, message in [
        ({"type": "input_file", "file_data": "AAAA"}, "`input[0].type` is 'input_file'"),
        ({"type": "input_image", "image_url": scene.photo_url()}, "cannot see images"),
    ]:
        response = post(house, RESPONSES, [item, *QUESTION])
        assert response.status_code == 400 and message in response.text
    search = {"type": "file_search_call", "id": "a", "queries": ["eggs"]}
    assert size(house, RESPONSES, search, *QUESTION) == size(house, RESPONSES)


def test_a_function_is_offered_whatever_type_it_comes_with(house):
    tool = function(OLLAMA)
    assert size(house, OLLAMA, tools=[tool | {"type": "tool"}]) == size(house, OLLAMA, tools=[tool])


def test_anthropics_own_tools_leave_their_text_in_the_history(house):
    def turns(said, result):
        call = {"type": "tool_use", "id": "a", "name": "find"}
        answer = {"type": "tool_result", "tool_use_id": "a", "content": result}
        return *QUESTION, {"role": "assistant", "content": [*said, call]}, user([answer])

    page = {"type": "document", "source": {"type": "text", "data": "Boil."}}
    fetched = [
        {"type": "server_tool_use", "id": "s", "name": "web_fetch", "input": {}},
        {"type": "web_fetch_tool_result", "content": {"type": "web_fetch_result", "content": page}},
    ]
    found = [
        {"type": "tool_reference", "tool_name": "timer"},
        {"type": "document", "source": {"type": "content", "content": [text("Six.")]}},
    ]
    change = {"role": "system", "content": [{"type": "tool_addition", "tool": {"name": "timer"}}]}
    assert size(house, MESSAGES, *turns(fetched, found), change) == size(
        house, MESSAGES, *turns([text("Boil.")], "timer\nSix.")
    )


def test_a_free_form_call_stays_in_the_history(house):
    call = {"call_id": "a", "name": "patch"}
    done = {"call_id": "a", "output": "Done."}
    plain = [
        {"type": "function_call", "arguments": '{"input": "+x"}', **call},
        {"type": "function_call_output", **done},
    ]
    items = [
        {"type": "web_search_call", "action": {"query": "eggs"}, "status": "completed"},
        {"type": "custom_tool_call", "input": "+x", **call},
        {"type": "custom_tool_call_output", **done},
        {"type": "compaction", "encrypted_content": "abc"},
    ]
    in_a_chat = [
        {"role": "assistant", "tool_calls": [{"id": "a", "custom": call | {"input": "+x"}}]},
        {"role": "tool", "tool_call_id": "a", "content": "Done."},
    ]
    expected = size(house, RESPONSES, *QUESTION, *plain)
    assert size(house, RESPONSES, *QUESTION, *items) == expected
    assert size(house, CHAT, *QUESTION, *in_a_chat) == expected
    assert "holds no message" in post(house, RESPONSES, items[:1]).text


@pytest.mark.parametrize("route", ROUTES)
def test_half_an_emoji_is_a_replacement_character(house, route):
    field = "input" if route == RESPONSES else "messages"
    body = json.dumps({"model": "talker", "stream": False, field: [user("Soup \ud83c")]})
    cut = prompt_size(house.http.post(route, content=body))
    assert cut == size(house, route, user("Soup \ufffd"))


@given(st.lists(st.sampled_from(["\ud83c", "\udf72", "\\", "ud83c", "a", '"'])).map("".join))
def test_only_the_halves_of_pairs_are_replaced(words):
    mended = words.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert decode_json(json.dumps(words).encode()) == mended


@pytest.mark.parametrize("route", ROUTES)
def test_an_overflow_has_the_words_on_which_agents_shorten_a_conversation(house, route):
    response = post(house, route, [user("x" * 4100)])
    assert response.status_code == 400
    assert "prompt is too long" in response.text
    assert "this model's maximum context length is 4096 tokens" in response.text


def test_a_caller_that_sends_functions_gets_a_function_call(house):
    functions = [{"name": name, "parameters": schema} for name, schema in scene.TOOLS.items()]
    asked = {"model": "butler", "messages": QUESTION, "functions": functions}
    asked |= {"reasoning_effort": "low"}
    [choice] = house.openai.chat.completions.create(**asked).choices
    call = choice.message.function_call
    assert (call.name, json.loads(call.arguments)) == CALLS[0]
    assert (choice.finish_reason, choice.message.tool_calls) == ("function_call", None)
    chunks = [it.choices[0] for it in house.openai.chat.completions.create(**asked, stream=True)]
    assert [it.delta.function_call.name for it in chunks if it.delta.function_call] == [call.name]
    assert chunks[-1].finish_reason == "function_call"

    named = asked | {"model": "babbler", "function_call": {"name": "start_timer"}}
    [forced] = house.openai.chat.completions.create(**named | {"reasoning_effort": "none"}).choices
    assert forced.message.function_call.name == "start_timer"
    said = {"role": "assistant", "content": SENTENCE}
    old = [said | {"function_call": call.model_dump()}, {"role": "function", "name": call.name}]
    new = [said | {"tool_calls": [{"function": call.model_dump()}]}, {"role": "tool"}]
    assert prompt_of(house, QUESTION + old) == prompt_of(house, QUESTION + new)


def test_blank_values_count_as_absent(house):
    for route in (CHAT, RESPONSES, OLLAMA):
        assert SENTENCE in post(house, route, tool_choice="", response_format={"type": ""}).text
    asked = {"model": "embedder", "input": "Eggs"}
    blank = asked | {"encoding_format": "", "dimensions": 0}
    plain, blanked = (house.http.post("/v1/embeddings", json=it).json() for it in (asked, blank))
    assert blanked["data"] == plain["data"]


def test_a_named_format_without_a_schema_is_any_object(house):
    wanted = {"type": "json_schema", "json_schema": {"name": "note"}}
    reply = post(house, CHAT, response_format=wanted, logit_bias={ord("}"): 100}, **BABBLE).json()
    assert json.loads(reply["choices"][0]["message"]["content"]) == {}


def test_anthropics_client_lists_the_models(house):
    listed = {model.id: model for model in house.anthropic.models.list()}
    assert listed.keys() == {model.id for model in house.openai.models.list()}
    assert house.anthropic.models.retrieve("talker") == listed["talker"]
    assert (listed["talker"].display_name, listed["talker"].max_input_tokens) == ("talker", 4096)


def generated(house, **fields):
    body = {"model": "babbler", "stream": False, "options": {"num_predict": 6, "temperature": 0}}
    reply = house.http.post("/api/generate", json=body | fields).raise_for_status().json()
    return reply["response"], reply["prompt_eval_count"], reply["eval_count"]


@pytest.mark.parametrize(
    ("template", "prompt"),
    [
        ("{{ .Prompt }}", "{{ .System }}?"),
        ("{{.System}} Q: {{ .Prompt }} A:{{ .Response }} End", "Sum. Q: {{ .System }}? A:"),
    ],
)
def test_a_go_template_that_only_has_fields_is_filled_in(house, template, prompt):
    filled = generated(house, template=template, system="Sum.", prompt="{{ .System }}?")
    assert filled == generated(house, prompt=prompt, raw=True)


def test_ollamas_whole_numbers_lose_their_fractions(house):
    def reply(**options):
        return generated(house, prompt=ASK, options=options | {"temperature": 1.5})

    assert reply(num_predict=9.9, top_k=0.9, seed=7.5) == reply(num_predict=9, top_k=0, seed=7)
