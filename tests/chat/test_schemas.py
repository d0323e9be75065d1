"""Loose schemas: what a grammar enforces of them, and what the check makes of a free reply."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.chat.renderer.client import Renderer
from appliance.chat.renderer.protocol import Render
from appliance.core.errors import InvalidRequestError
from appliance.core.request import Tool, ToolCall
from tests.support.replies import accepts, matcher, order, prompted

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def having(**properties):
    return {"type": "object", "properties": properties}


CASES = {
    "json mode": ({"type": "object"}, [{}, {"a": [1]}], [[], "a"]),
    "listed properties": (having(a=NUMBER), [{}, {"a": 1}], [{"b": 1}, {"a": "1"}]),
    "others allowed": (having(a=NUMBER) | {"additionalProperties": True}, [{"b": 1}], [{"a": ""}]),
    "empty properties": (having(), [{"a": 1}], [1]),
    "typeless": (having(a={}, b={"type": None, "enum": None}), [{"a": [], "b": 1}], [{"c": 1}]),
    "misspelt types": (having(a={"type": "STR"}, b="int"), [{"a": "", "b": 1}], [{"b": ""}]),
    "required, not listed": (having(a=TEXT) | {"required": ["b"]}, [{"b": 1}], [{}]),
    "anyOf of required": (
        having(a=NUMBER, b=NUMBER) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": 1}, {"b": 1}, {"a": 1, "b": 1}],
        [{}, {"a": 1, "c": 1}],
    ),
    "formats": (
        having(a=TEXT | {"format": "entity_id"}, b=TEXT | {"format": "date"}),
        [{"a": "x", "b": "2026-01-31"}],
        [{"b": "soon"}],
    ),
    "keywords as names": (
        {"$schema": "http://json-schema.org/draft-04/schema#", "title": "T"}
        | {"properties": {"title": TEXT, "pattern": TEXT}, "required": ["title"]},
        [{"title": "", "pattern": ""}],
        [{}, {"title": 1}],
    ),
    "recursion": (
        {"$ref": "#/$defs/N", "$defs": {"N": having(next={"$ref": "#/$defs/N"})}},
        [{"next": {"next": {}}}],
        [{"next": {"a": 1}}],
    ),
    "$ref to a property": (
        having(a={"enum": [1, 2]}, b={"$ref": "#/properties/a"}),
        [{"a": 1, "b": 2}],
        [{"b": 3}],
    ),
    "$ref into a branch": (
        having(**{"a/b c": {"anyOf": [TEXT, NUMBER]}}, d={"$ref": "#/properties/a~1b%20c/anyOf/1"}),
        [{"d": 1}],
        [{"d": ""}],
    ),
    "$ref to no keyword": (
        having(a={"$ref": "#/components/A"})
        | {"components": {"A": having(b={"$ref": "#/components/B"}), "B": NUMBER}},
        [{"a": {"b": 1}}],
        [{"a": {"b": ""}}, {"a": {"c": 1}}],
    ),
    "$ref by name": (
        having(
            a=NUMBER | {"$anchor": "n"}, b=TEXT | {"$id": "T"}, c={"$ref": "#n"}, d={"$ref": "T"}
        ),
        [{"c": 1, "d": ""}],
        [{"c": ""}, {"d": 1}],
    ),
    "$ref to the root": (having(a={"$ref": "#"}), [{"a": {"a": {}}}], [{"a": 1}, {"a": {"b": 1}}]),
    "$ref to nowhere": (having(a={"$ref": "#/properties/a/9"}), [{"a": 1}], [{"b": 1}]),
    "oneOf": ({"oneOf": [having(a=TEXT), having(b=TEXT)]}, [{"b": ""}], [{"a": "", "b": ""}]),
    "allOf": (
        {"allOf": [{"$ref": "#/$defs/A"}, having(b=TEXT)], "$defs": {"A": having(a=TEXT)}},
        [{"a": "", "b": ""}],
        [{"c": ""}],
    ),
    "unique items": (
        {"type": "array", "items": {"enum": [1, 2]}, "uniqueItems": True},
        [[], [2, 1]],
        [[1, 1]],
    ),
    "endless list": ({"type": "array", "items": TEXT}, [[""] * 64], [[""] * 65]),
    "long list": ({"type": "array", "items": TEXT, "maxItems": 99}, [[""] * 99], [[""] * 100]),
    "floats as counts": (TEXT | {"maxLength": 2.0}, ["ab"], ["abc"]),
    "pattern": (TEXT | {"pattern": "^a+$"}, ["aa"], ["b"]),
    "conditions": (
        having(a=NUMBER | {"not": {"const": 0}, "maximum": 5}) | {"if": {}, "then": {}},
        [{"a": 1}],
        [{"a": 6}],
    ),
    "look-ahead": (TEXT | {"pattern": "^(?!b)", "maxLength": 2}, ["a"], ["abc"]),
    "remote $ref": (having(a={"$ref": "elsewhere.json"}), [{"a": 1}], [{"b": 1}]),
    "contradiction": (NUMBER | {"minimum": 2, "maximum": 1}, [5], [""]),
    "engine options": (TEXT | {"x-guidance": {"whitespace_pattern": "("}}, [""], [1]),
}


@pytest.mark.parametrize("case", CASES)
def test_what_can_be_enforced_is(case):
    schema, good, bad = CASES[case]
    grammar = prompted(schema=schema).grammar
    assert [value for value in good + bad if accepts(grammar, json.dumps(value))] == good


@pytest.mark.parametrize("case", CASES)
def test_it_is_in_a_tools_parameters_too(case):
    schema, good, bad = CASES[case]
    if schema.get("type", "object") != "object" or "properties" not in json.dumps(schema):
        schema, good, bad = having(a=schema), [{"a": it} for it in good], [{"a": it} for it in bad]
    grammar = prompted(tools=[Tool("f", "", schema)], tool_choice="required").grammar
    calls = [json.dumps({"tool_call": "f", "arguments": value}) for value in good + bad]
    expected = [] if case == "empty properties" else calls[: len(good)]  # It takes no arguments.
    assert [call for call in calls if accepts(grammar, call)] == expected


ROOM = having(name=TEXT, floor=NUMBER)
MANY = {f"key{number}": NUMBER for number in range(70)}


@pytest.mark.parametrize(
    ("parameters", "arguments"),
    [
        (having(room=ROOM), {"room": {"floor": 1, "name": ""}}),
        (having(rooms={"type": "array", "items": ROOM}), {"rooms": [{"floor": 1, "name": ""}, {}]}),
        (having(a=ROOM, b={"$ref": "#/properties/a"}), {"b": {"floor": 1, "name": ""}, "a": {}}),
        (ROOM | {"anyOf": [{"required": ["name"]}]}, {"floor": 1, "name": ""}),
        (ROOM | {"additionalProperties": True}, {"names": [], "floor": 1, "x": 1, "name": ""}),
        (having(**MANY), dict.fromkeys(reversed(MANY), 1)),
    ],
    ids=["nested", "in a list", "referred to", "in a branch", "among others", "many"],
)
def test_arguments_may_leave_the_schemas_order(parameters, arguments):
    grammar = prompted(tools=[Tool("f", "", parameters)]).grammar
    call = json.dumps({"tool_call": "f", "arguments": arguments})
    assert accepts(grammar, call) and not accepts(grammar, call.replace(" 1", ' ""', 1))


def test_required_arguments_take_no_step_of_the_models():
    tools = [Tool("f", "", ROOM | {"required": ["floor", "name"]})]
    grammar = prompted(tools=tools, tool_choice="required").grammar
    assert matcher(grammar).compute_ff_bytes().endswith(b'"arguments": {"name": "')


def test_whitespace_is_fixed():
    grammar = prompted(schema={"type": "object"}).grammar
    assert not any(accepts(grammar, text) for text in (" {}", "{\n}", '{"a":  1}', "{} "))


KEYWORDS = st.sampled_from(
    "type properties items required enum const anyOf allOf oneOf $ref $defs pattern format "  # noqa: SIM905
    "minItems maxItems minLength maximum uniqueItems additionalProperties not a".split()
)
WORDS = st.sampled_from(
    ["string", "object", "array", "a", "#", "#/$defs/a", "#/items", "(", '"/\\', ""]
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYWORDS, inner, max_size=4),
    max_leaves=8,
)


@pytest.mark.parametrize(
    "name", ["Qwen-Qwen3-0.6B", "Qwen3-Coder", "google-gemma-4-31B-it", "LFM2-8B-A1B"]
)
@settings(max_examples=120)
@given(st.dictionaries(KEYWORDS, JUNK, max_size=4))
def test_any_schema_gives_a_usable_grammar(real_templates, name, schema):
    tools = [Tool("f", "", schema), Tool("g", "", having(a=schema))]
    made = prompted(real_templates[name], tools=tools, schema=schema)
    assert any(matcher(made.grammar).compute_bitmask())


def ask(*questions):
    """Each question's answer or error, from a real renderer."""

    async def all_of_them():
        templates = Renderer()
        asked = (
            templates.render(q) if isinstance(q, Render) else templates.check(*q) for q in questions
        )
        answers = await asyncio.gather(*asked, return_exceptions=True)
        await templates.close()
        return answers

    return asyncio.run(all_of_them())


def test_without_grammars_the_prompt_asks_and_the_check_judges():
    schema = having(a=NUMBER, b={"$ref": "elsewhere.json"}, c={"pattern": r"\p{L}"})
    free = order(schema=schema, constrain=False)
    must = order(tools=[Tool("f", "", schema)], tool_choice="required", constrain=False)
    made, *faults = ask(
        free,
        (free, f'{{"a": {10**30}, "b": 1, "c": "é"}}', []),
        (must, "", [ToolCall("", "f", {"a": 10**30})]),
        (free, '{"a": "private"}', []),
        (free, '{"b": NaN}', []),
        (must, "Gladly!", []),
        (must, "", [ToolCall("", "f", {"a": "private"})]),
    )
    assert made.grammar is None and json.dumps(schema) in made.text
    assert faults == [
        None,
        None,
        "it does not fit the schema (it breaks properties/a/type)",
        "it is not valid JSON",
        "it has no well-formed tool call, and one is required",
        "the arguments of f do not fit its parameters (it breaks properties/a/type)",
    ]


@pytest.mark.parametrize(
    "schema, shown",
    [
        (having(room={"enum": ["attic", "porch"]}), False),
        (having(description=TEXT), False),
        (having(a=TEXT | {"description": "Who rang"}), True),
        (having(a={"anyOf": [NUMBER | {"description": "In euros"}]}), True),
    ],
)
def test_under_a_grammar_the_prompt_has_the_schema_only_for_its_descriptions(schema, shown):
    text = prompted(schema=schema).text
    assert "JSON" in text and (json.dumps(schema) in text) == shown


def test_a_raw_completion_gets_only_a_grammar():
    [made] = ask(Render(None, None, NUMBER, "", "", (), 1000, True))
    assert made.text == "" and made.reply_format.json and accepts(made.grammar, "7")


def test_a_schema_that_never_ends_is_the_callers_fault():
    error, made = ask((order(schema={"$ref": "#"}), "1", []), order())
    assert isinstance(error, InvalidRequestError) and "Simplify" in error.message
    assert "Hi" in made.text


def test_the_most_tools_fit_the_renderers_limits():
    levels = (NUMBER | {"minimum": 0, "maximum": number + 1} for number in range(256))
    tools = [Tool(f"tool_{n}", "", having(a=TEXT, b=level)) for n, level in enumerate(levels)]
    [made] = ask(order(tools=tools))
    assert accepts(made.grammar, '{"tool_call": "tool_255", "arguments": {"b": 256}}')
