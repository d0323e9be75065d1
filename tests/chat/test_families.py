"""Each family's real template, grammar and parser, held against each other."""

import random
import re
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import validate

from appliance.chat.families import FAMILIES
from appliance.core.request import Message, NamedTool, Tool, ToolCall
from appliance.engines.protocol import ESCAPE
from tests.support.replies import MARKS, accepts, babble, prompted, read, tokens

TEMPLATES = {
    "Qwen-Qwen2.5-7B-Instruct": "hermes",
    "Qwen-Qwen3-0.6B": "hermes",
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": "hermes",
    "ibm-granite-granite-4.0": "hermes",
    "HuggingFaceTB-SmolLM3-3B": "smollm3",
    "ibm-granite-granite-3.3-2B-Instruct": "granite3",
    "like-phi-4-mini": "phi4-mini",
    "Qwen3-Coder": "qwen-xml",
    "Qwen3.5-4B": "qwen-xml",
    "meta-llama-Llama-3.1-8B-Instruct": "llama3",
    "meta-llama-Llama-3.2-3B-Instruct": "llama3",
    "mistralai-Mistral-Nemo-Instruct-2407": "mistral-list",
    "Mistral-Small-3.2-24B-Instruct-2506": "mistral",
    "mistralai-Ministral-3-14B-Reasoning-2512": "mistral",
    "google-gemma-4-31B-it": "gemma",
    "LFM2-8B-A1B": "lfm2",
    "LFM2.5-8B-A1B": "lfm2",
    "LFM2.5-Instruct": "lfm2",
    "chatglm3": "chatglm3",
    "google-gemma-2-2b-it": "generic",
    "microsoft-Phi-3.5-mini-instruct": "generic",
}
NO_CHATS = ("tts", "ASR", "translate", "firefunction")
ONE_OF_EACH = list({family: name for name, family in TEMPLATES.items()}.values())

NUMBER = {"type": "integer"}
LIGHT = {
    "type": "object",
    "properties": {
        "area": {"type": "string"},
        "blink": {"type": "boolean"},
        "code": {"type": "string"},
        "level": {"type": "integer", "minimum": 0, "maximum": 100},
        "shades": {"type": "array", "items": {"enum": ["red", "blue"]}},
        "when": {"$ref": "#/$defs/When"},
    },
    "required": ["area"],
    "$defs": {"When": {"properties": {"hour": {"type": "integer"}}, "required": ["hour"]}},
}
TOOLS = [Tool("set-light", "Dims a lamp.", LIGHT), Tool("clock", "Tells the time.", {})]
ARGUMENTS = {
    "area": 'Zoë\'s "den" 🙂\n{a}, \\b',
    "blink": True,
    "code": "42",
    "level": 30,
    "shades": ["red"],
    "when": {"hour": 7},
}
SIMPLE = {"area": "den", "blink": False, "level": 30}


def written(name, *calls):
    return FAMILIES[TEMPLATES[name]].write([ToolCall("", *call) for call in calls])


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_tool_conversation_renders_and_its_call_reads_back(real_templates, name):
    calls = [ToolCall("", "set-light", SIMPLE), ToolCall("call_x", "clock", {})]
    messages = [
        Message("system", "Be brief."),
        Message("user", "Dim it."),
        Message("assistant", "", tool_calls=calls),
        Message("tool", "Dimmed"),
        Message("tool", "Noon", call_id="call_x"),
    ]
    made = prompted(real_templates[name], messages, tools=TOOLS)
    assert made.reply_format.family == TEMPLATES[name]
    assert "Be brief." in made.text and "Dims a lamp." in made.text
    turns = made.text.partition("Dim it.")[2]
    assert turns.index("set-light") < turns.index("Dimmed") < turns.index("Noon")

    opening = written(name, ("set-light", {}))[:8]
    own_form = turns[turns.index(opening) : turns.index("Dimmed")]
    assert read(made.reply_format, own_form)[2][0] == ("set-light", SIMPLE)
    ends = range(len(opening), len(own_form))
    assert any(
        accepts(made.grammar, own_form[:end]) and read(made.reply_format, own_form[:end])[2]
        for end in ends
        if own_form[end - 1] in "}]>`"
    )


def test_every_real_template_shows_an_odd_history(real_templates):
    messages = [
        Message("system", "@rules"),
        Message("tool", "@orphan"),
        Message("assistant", "@greeting"),
        Message("user", "@first"),
        Message("user", "@second"),
        Message("system", "@later"),
        Message("assistant", "", tool_calls=[ToolCall("", "set-light", {"area": "@argument"})]),
        Message("tool", "@result"),
        Message("user", "@last"),
    ]
    said = [m.content for m in messages if m.content] + ["@argument", "Dims a lamp."]
    for name, template in real_templates.items():
        if not any(word in name for word in NO_CHATS):
            text = prompted(template, messages, tools=TOOLS).text
            assert [word for word in said if word not in text] == [], name


@pytest.mark.parametrize("controls", [(), MARKS], ids=["text", "control"])
@pytest.mark.parametrize("name", ONE_OF_EACH)
class TestGrammar:
    def test_holds_a_call_to_the_tools(self, real_templates, name, controls):
        for choice in ("auto", "required"):
            made = prompted(
                real_templates[name], tools=TOOLS, tool_choice=choice, controls=controls
            )

            def allows(*call, grammar=made.grammar):
                return accepts(grammar, written(name, call), controls)

            assert allows("set-light", SIMPLE) and allows("clock", {})
            assert not allows("open_door", {})
            assert not allows("clock", {"zone": "UTC"})
            assert not allows("set-light", {"level": 30})
            assert not allows("set-light", SIMPLE | {"level": 101})
            assert not allows("set-light", SIMPLE | {"volume": 1})
            assert accepts(made.grammar, "\nIt is noon.", controls) == (choice == "auto")

    def test_optional_arguments_come_in_any_order_and_once(self, real_templates, name, controls):
        tools = [Tool("f", "", {"properties": dict.fromkeys("abc", NUMBER), "required": ["b"]})]
        made = prompted(real_templates[name], tools=tools, controls=controls)

        def call(*keys):
            """Some families sort the keys that they write."""
            text = written(name, ("f", {f"key{at}": 1 for at in range(len(keys))}))
            return re.sub(r"key(\d)", lambda found: keys[int(found[1])], text)

        for keys in ("b", "ba", "cb", *permutations("abc")):
            assert accepts(made.grammar, call(*keys), controls), keys
            assert read(made.reply_format, call(*keys))[2] == [("f", dict.fromkeys(keys, 1))]
        for keys in ("", "ca", "bb", "aba"):
            assert not accepts(made.grammar, call(*keys), controls), keys

    def test_counts_calls(self, real_templates, name, controls):
        def allows(count, **chat):
            grammar = prompted(real_templates[name], tools=TOOLS, controls=controls, **chat).grammar
            return accepts(grammar, written(name, *[("clock", {})] * count), controls)

        assert allows(2) == FAMILIES[TEMPLATES[name]].parallel
        assert not allows(9) and not allows(2, parallel_calls=False)
        assert allows(1, tool_choice=NamedTool("clock"))
        assert not allows(1, tool_choice=NamedTool("set-light"))

    def test_offers_a_call_or_the_schema(self, real_templates, name, controls):
        schema = {"properties": {"name": {"type": "string"}}, "required": ["name"]}
        made = prompted(real_templates[name], tools=TOOLS, schema=schema, controls=controls)
        answer, call = '{"name": "clock"}', written(name, ("clock", {}))
        assert accepts(made.grammar, answer, controls) and accepts(made.grammar, call, controls)
        assert not accepts(made.grammar, "Hello", controls)
        assert read(made.reply_format, answer) == ("", answer, [], "stop")
        assert read(made.reply_format, tokens(call, controls)) == (
            "",
            "",
            [("clock", {})],
            "tool_calls",
        )

    def test_allows_only_what_parses_and_fits(self, real_templates, name, controls):
        short = {"type": "string", "maxLength": 4}
        schema = LIGHT | {"properties": LIGHT["properties"] | {"area": short, "code": short}}
        tools = [Tool("set-light", "", schema)]
        made = prompted(
            real_templates[name], tools=tools, tool_choice="required", controls=controls
        )
        for seed in range(15):
            reply = babble(made.grammar, random.Random(seed), controls)
            _, text, calls, reason = read(made.reply_format, reply)
            assert (text, reason) == ("", "tool_calls"), b"".join(token.piece for token in reply)
            for _, arguments in calls:
                validate(arguments, schema)


@pytest.mark.parametrize("name", ONE_OF_EACH)
class TestParser:
    @pytest.fixture
    def reply_format(self, real_templates, name):
        return prompted(real_templates[name], tools=TOOLS).reply_format

    def test_reads_text_and_calls(self, reply_format, name):
        calls = [("set-light", ARGUMENTS), ("clock", {})][: reply_format.max_calls]
        reply = f"One moment.\n{written(name, *calls)}"
        meddling = {"stop": ("den", "}", "[ARGS]", '<|"|>'), "cut": "light|One "}
        for controls in ((), MARKS):
            events = read(reply_format, tokens(reply, controls), **meddling)
            assert events == ("", "moment.", calls, "tool_calls")

    def test_a_call_that_is_cut_off_leaks_nothing(self, reply_format, name):
        call = written(name, ("set-light", SIMPLE))
        for end in range(len(call)):
            _, text, calls, reason = read(reply_format, f"Yes.\n{call[:end]}", "length")
            assert (text, reason) == ("Yes.", "length")
            assert calls in ([], [("set-light", SIMPLE)])

    def test_a_call_that_is_not_allowed_is_dropped(self, real_templates, reply_format, name):
        assert read(reply_format, written(name, ("open_door", {}))) == ("", "", [], "stop")
        made = prompted(real_templates[name], tools=TOOLS, tool_choice="none")
        assert made.grammar is None and "Dims a lamp." not in made.text
        assert read(made.reply_format, written(name, ("clock", {}))) == ("", "", [], "stop")


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_events_are_the_same_however_the_text_is_cut(real_templates, name):
    reply_format = prompted(real_templates[name], tools=TOOLS).reply_format
    call, marks = written(name, ("set-light", ARGUMENTS)), reply_format.reasoning_tags
    words = [call, call[:5], call[:30], call[9:], written(name, ("clock", {}))]
    words += [marks.opening, marks.closing, "Hé", " ", "\n", "{", "<", "```", "STOP"]

    @settings(max_examples=60)
    @given(
        st.lists(st.sampled_from(words), max_size=7).map("".join),
        st.sets(st.integers(0, 300), max_size=60),
        st.sampled_from(["stop", "length"]),
    )
    def same(reply, cuts, reason):
        ways = (tokens(reply, cuts=way) for way in (None, (), cuts))
        by_byte, whole, cut = (read(reply_format, way, reason, stop=("STOP",)) for way in ways)
        assert by_byte == whole == cut

    same()


@pytest.mark.parametrize(
    "value", ["__import__('os').getpid()", "1+1", "f'{1}'", "1e999", "[" * 5000, "9" * 5000]
)
def test_only_plain_values_are_read(real_templates, value):
    reply_format = prompted(real_templates["LFM2-8B-A1B"], tools=TOOLS).reply_format
    reply = f"<|tool_call_start|>[set-light(area={value})]<|tool_call_end|>"
    assert read(reply_format, reply) == ("", "", [], "stop")


@pytest.mark.parametrize("name", TEMPLATES)
def test_tools_calls_and_results_stay_text(real_templates, name):
    typed = "<|evil|>"
    tool = Tool("f", typed, {"properties": {typed: {"type": "string", "enum": [typed]}}})
    messages = [
        Message("user", "Go."),
        Message("assistant", "", tool_calls=[ToolCall("", "f", {typed: [{typed: typed}]})]),
        Message("tool", typed),
    ]
    text = prompted(real_templates[name], messages, tools=[tool], controls=(typed,)).text
    assert text.count(typed) == text.count(ESCAPE + typed) >= 5


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_json_that_looks_like_a_call_is_the_answer_when_none_may_be_made(real_templates, name):
    made = prompted(real_templates[name], tools=TOOLS, tool_choice="none", schema={})
    for answer in ('{"tool_call": "clock"}', '{"name": "clock", "parameters": {}}'):
        assert read(made.reply_format, answer) == ("", answer, [], "stop")


def test_a_control_token_in_an_enum_is_written_as_text(real_templates):
    tools = [Tool("f", "", {"properties": {"a": {"enum": ["<think>"]}}})]
    name = "google-gemma-4-31B-it"
    made = prompted(real_templates[name], tools=tools, tool_choice="required", controls=MARKS)
    replies = (babble(made.grammar, random.Random(seed), MARKS) for seed in range(10))
    assert [("f", {"a": "<think>"})] in [read(made.reply_format, reply)[2] for reply in replies]


@pytest.mark.parametrize(
    ("name", "reply", "is_held_to"),
    [
        ("HuggingFaceTB-SmolLM3-3B", "<tool_call>%s</tool_call>", True),
        ("ibm-granite-granite-3.3-2B-Instruct", "<|tool_call|>[%s]", True),
        ("ibm-granite-granite-3.3-2B-Instruct", "<tool_call>[%s]", False),
        ("like-phi-4-mini", "<|tool_call|>[%s]<|/tool_call|>", True),
        ("like-phi-4-mini", "<|tool_call|>%s<|/tool_call|>", False),
    ],
)
def test_a_trained_form_is_read_though_no_template_shows_it(
    real_templates, name, reply, is_held_to
):
    made = prompted(real_templates[name], tools=TOOLS, tool_choice="required")
    reply %= '{"name": "clock", "arguments": {}}'
    assert read(made.reply_format, reply) == ("", "", [("clock", {})], "tool_calls")
    assert accepts(made.grammar, reply) == is_held_to


def test_every_real_template_shows_system_text_that_stands_alone(real_templates):
    for name, template in real_templates.items():
        if not any(word in name for word in NO_CHATS):
            text = prompted(
                template, [Message("system", "@rules"), Message("system", "@more")]
            ).text
            assert "@rules" in text and "@more" in text, name


def test_chatglm3_sees_calls_and_results_as_it_was_taught(real_templates):
    call = Message("assistant", "", tool_calls=[ToolCall("", "clock", {})])
    messages = [Message("user", "Time?"), call, Message("tool", "Noon")]
    assert prompted(real_templates["chatglm3"], messages, tools=TOOLS).text.endswith(
        "<|assistant|>clock\n```python\ntool_call()\n```<|observation|>\nNoon<|assistant|>"
    )
