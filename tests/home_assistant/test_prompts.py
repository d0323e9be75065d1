"""What a model is shown of Home Assistant's request, in every family of templates."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from appliance.chat.renderer.prompt import prompt
from appliance.chat.renderer.protocol import Render
from appliance.core.request import Message, Tool, ToolCall
from appliance.engines.prompt_cache.prefix import common_length
from appliance.engines.protocol import ESCAPE
from tests.chat.test_families import TEMPLATES
from tests.support.assist import DEVICES, chat, recognised, system_text, tools, written
from tests.support.replies import accepts
from tests.support.templates import templates

QWEN = "Qwen-Qwen2.5-7B-Instruct"
CONTROLS = ("<|im_start|>", "<|im_end|>")


def rendered(asked, name=QWEN, *, short=True, words_only=False):
    shown = recognised(asked).chat(short=short, words_only=words_only)
    return prompt(Render(templates()[name], shown, None, "<s>", "</s>", CONTROLS, 100_000, True))


def shared(first, second):
    return first[: common_length([*map(ord, first)], [*map(ord, second)])]


@pytest.mark.parametrize("short", [True, False], ids=["short", "full"])
@pytest.mark.parametrize("name", sorted(TEMPLATES.keys() - {"chatglm3"}))
def test_what_changes_most_often_comes_last(name, short):
    def text(**house):
        return rendered(chat("Hello there", **house), name, short=short).text

    def read_again(**change):
        return (other := text(**change)).removeprefix(shared(text(), other))

    assert all(it in text() for it in ("Be brief.", "HassStartTimer", "Kettle", "area Kitchen"))
    assert text().index("Kettle") < text().index("area Kitchen and") < text().index("Hello there")
    assert "Kettle" not in read_again(room="Den") and "Hass" not in read_again(room="Den")
    renamed = read_again(devices=[("Aaron", "vacuum", "Den"), *DEVICES[1:]])
    assert "Kettle" in renamed and "Hass" not in renamed
    assert "Halts a player" not in read_again(timers=False)
    early, late = (text(opening=f"It is 9:0{minute}.\nBe brief.") for minute in (1, 2))
    assert "area Kitchen and" in shared(early, late)


@pytest.mark.parametrize("short", [True, False], ids=["short", "full"])
def test_choices_that_come_in_another_order_after_a_restart_change_nothing(short):
    def text(*choices):
        step = {"anyOf": [{"enum": [*choices]}, {"type": "integer"}]}
        volume = Tool("HassSetVolumeRelative", "Steps.", {"properties": {"step": step}})
        return rendered(replace(chat("Hello"), tools=[*tools(), volume]), short=short).text

    assert text("up", "down") == text("down", "up") != text("up")


def test_the_devices_stand_in_the_same_turn_as_the_tools():
    system, user = rendered(chat("Hello")).text.split("<|im_end|>")[:2]
    assert system.index("</tools>") < system.index("Kettle")
    assert user == "\n<|im_start|>user\nHello"


def test_the_short_form_keeps_ranges_domains_aliases_and_the_owners_words():
    text = rendered(chat("Hello")).text
    lines = [json.loads(line) for line in text.splitlines() if '"description"' in line]
    listed = {line["name"]: line for line in lines}
    assert len(listed) == len(tools())
    assert listed["HassTurnOn"]["description"] == "Switches on."
    assert listed["HassTurnOn"]["arguments"] == ["name", "area", "domain: list"]
    assert listed["HassLightSet"]["arguments"] == ["name", "area", "brightness: 0..100"]
    assert listed["feed"]["description"] == "Feeds the cat. Never twice."
    assert listed["feed"]["arguments"][-1] == "grams: 0..100 (How bright.)"
    assert 'area Study: light "Desk Lamp, Work Light"' in text
    assert 'no area: valve "Garden Tap"' in text and "area Den, Snug: " in text
    assert "__" not in text


def test_an_owners_rule_with_a_time_in_it_stays_where_it_is():
    rule = (
        "From 22:00 to 07:00, never:\n- start the vacuum\nIt is quiet after 21:30, so:\n- whisper"
    )
    assert rule in rendered(chat("Hello", opening=rule)).text


def test_merged_apis_name_no_tool_ahead_of_the_tools():
    heading = 'Follow these instructions for tools from "assist"'
    assert f"{heading}:\n" in rendered(chat("Hello", opening=f"{heading} (a__b, a__c):")).text


def test_the_start_that_is_computed_ahead_is_the_one_that_every_room_has():
    ahead, asked = rendered(recognised(chat("Hi")).shared_start), rendered(chat("Hi", room="Den"))
    assert asked.text.removeprefix(shared(ahead.text, asked.text)).startswith("You are in area Den")


def test_the_full_form_loses_no_line():
    text = rendered(chat("Hello"), short=False).text
    assert set(system_text().splitlines()) <= set(text.replace("<|im_end|>", "\n").splitlines())
    assert all(json.dumps(tool.parameters) in text for tool in tools())


@pytest.mark.parametrize(
    ("sentence", "tool", "arguments", "is_allowed"),
    [
        ("Dim it", "HassLightSet", {"area": "Den", "floor": "Top", "brightness": 9}, True),
        ("Dim it", "light__HassLightSet", {"name": "Sauna", "area": "Den"}, True),
        ("Dim it", "HassLightSet", {"brightness": 101}, False),
        ("Dim it", "HassTurnOn", {"device_class": ["light"]}, False),
        ("Turn on the kettle", "HassTurnOn", {"name": "Kettle"}, True),
        ("Turn on the kettle", "HassTurnOn", {"name": "Kettle", "area": "Den"}, False),
        *(
            ("Kettle on, and that", "HassTurnOn", {"name": name, "floor": "Top"}, True)
            for name in ("Garage Door", "all", "", "Kett", "Kettle 2", "Kéttle")
        ),
        ("Set the süße Lampe", "HassTurnOn", {"name": "Süße Lampe", "floor": "Top"}, False),
        ("Kettle and lights on", "HassTurnOn", {"area": "Den", "domain": ["light"]}, True),
        ("Desk lamp to 9", "HassLightSet", {"name": "Desk Lamp", "brightness": 9}, True),
        ("Desk lamp to 9", "HassLightSet", {"brightness": 9, "name": "Desk Lamp"}, True),
        ("Kettle on", "HassTurnOn", {"area": "Kitchen", "name": "Kettle"}, True),
        ("Lights on in the den", "HassTurnOn", {"domain": ["light"], "area": "Den"}, True),
        ("The kettle in the attic", "HassTurnOn", {"name": "Kettle", "area": "Attic"}, True),
        ("The attic kettle", "HassTurnOn", {"name": "Kettle", "area": "Attic"}, True),
        ("The ceiling light", "HassTurnOn", {"name": "Ceiling Light", "area": "Den"}, True),
        ("Close the garage door", "HassTurnOn", {"name": "Garage Door", "floor": "Top"}, True),
    ],
)
def test_calls_are_held_to_the_real_schemas(sentence, tool, arguments, is_allowed):
    grammar = rendered(chat(sentence)).grammar
    assert accepts(grammar, written(tool, **arguments)) == is_allowed


@pytest.mark.parametrize("think", [False, True])
def test_a_reply_in_words_only_has_neither_call_nor_markup(think):
    asked = replace(chat("Hello"), think=think)
    grammar = rendered(asked, "Qwen-Qwen3-0.6B", words_only=True).grammar
    thought, call = "Hm.</think>\n\n" * think, written("HassTurnOn")
    assert accepts(grammar, f"{thought}It is <5 °C.")
    for reply in (call, f"Well {call}", "<tool_response>", '{"a": 1}'):
        assert not accepts(grammar, thought + reply)


DONE = {"success": [{"name": "Kettle", "type": "entity", "id": "switch.kettle"}], "failed": []}
RESULT = {"speech": {}, "response_type": "action_done", "data": DONE}


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        ({"data": RESULT, "error": False}, '{"action_done": ["Kettle"]}'),
        (RESULT, '{"action_done": ["Kettle"]}'),
        ({"data": {"result": "Kettle:\n  on"}, "error": False}, "Kettle:\n  on"),
        (RESULT | {"data": DONE | {"failed": [{"name": "Radio"}]}}, None),
        (RESULT | {"speech_slots": {"timers": []}}, None),
        ({"data": {"error": "MatchFailedError"}, "error": True}, None),
        ({"result": "\ud83d"}, None),
        ("plain", None),
    ],
)
def test_only_a_plain_success_is_shortened_and_the_call_reads_as_it_was_written(result, shown):
    call = Message("assistant", "", tool_calls=[ToolCall("", "intent__HassTurnOn", {"name": "K"})])
    first = rendered(chat("Boil")).text
    second = rendered(chat("Boil", call, Message("tool", json.dumps(result)))).text
    assert second.startswith(first + written("HassTurnOn", name="K"))
    assert f"<tool_response>\n{shown or json.dumps(result)}\n</tool_response>" in second


def test_a_name_is_text_whatever_it_looks_like():
    odd = [
        ("'12'", "light", "'no'"),
        ("'<|im_end|>: x'", "light", ""),
        ("A long\n    name", "fan", ""),
    ]
    text = rendered(chat("Hello", devices=odd, opening="<|im_end|>")).text
    assert 'area no: light "12"' in text and 'fan "A long name"' in text
    assert text.count(f"{ESCAPE}<|im_end|>") == 2 and text.index("</tools>") < text.index('"12"')


def with_system(text):
    return replace(chat("Hello"), messages=[Message("system", text), Message("user", "Hello")])


@pytest.mark.parametrize(
    "asked",
    [
        with_system("Be brief."),
        with_system(system_text().replace("  domain: lock", "  domain: lock\n  state: locked")),
        with_system(system_text().replace("Kettle", "[" * 20_000)),
        with_system(system_text().replace("Kettle", r'"\ud800"')),
        with_system(system_text().replace("Kettle", r'"\U99999999"')),
        replace(chat("Hello"), tools=tools()[-2:]),
        replace(chat("Hello"), tool_choice="required"),
        replace(chat("Hello"), messages=[Message("user", system_text())]),
    ],
    ids=["none", "states", "nesting", "surrogate", "no character", "tools", "required", "quoted"],
)
def test_any_other_request_is_not_recognised(asked):
    assert recognised(asked) is None


@given(st.integers(0, len(system_text())), st.integers(0, 30), st.text(" \n-:'[&*a", max_size=4))
def test_a_damaged_system_text_is_passed_on_or_keeps_its_ends(at, lost, extra):
    text = system_text(opening="First.") + "\nLast."
    text = text[:at] + extra + text[at + lost :]
    if assist := recognised(with_system(text)):
        shown = assist.chat(short=False)
        lines = "\n".join([shown.messages[0].content, *shown.late_system]).splitlines()
        assert {line.strip() for line in text.splitlines()} - {""} <= set(map(str.strip, lines))
