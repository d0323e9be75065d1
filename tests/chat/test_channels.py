"""gpt-oss, which writes thoughts, answers and calls as messages on channels."""

import random

import pytest

from appliance.chat.reply_format import can_think
from appliance.core.request import Message, Tool, ToolCall
from tests.support.replies import MARKS, accepts, babble, prompted, read, tokens

ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"
NEXT = "<|end|><|start|>assistant"
COUNT = {"properties": {"count": {"enum": [3]}}, "required": ["count"]}
TOOLS = [Tool("add", "Adds.", COUNT)]
HEADERS = [
    "<|channel|>commentary to=functions.add <|constrain|>json<|message|>",
    "<|channel|>commentary to=functions.add json<|message|>",
    "<|channel|>commentary to=functions.add<|message|>",
    " to=functions.add<|channel|>commentary json<|message|>",
    " to=functions.add<|channel|>commentary<|message|>",
]


@pytest.fixture
def template(real_templates):
    return real_templates["openai-gpt-oss-120b"]


@pytest.fixture(params=[(), MARKS], ids=["text", "control"])
def controls(request):
    return request.param


def test_thoughts_and_answer_arrive_without_marks(template, controls):
    made = prompted(template, think=True, effort="high")
    assert can_think(template) and "Reasoning: high" in made.text
    reply = f"{ANALYSIS}A greeting.{NEXT}{FINAL}Hello <b>there</b>."
    for cuts in (None, ()):
        said = read(made.reply_format, tokens(reply, controls, cuts))
        assert said == ("A greeting.", "Hello <b>there</b>.", [], "stop")
    assert read(made.reply_format, tokens(f"{FINAL}Hi", controls)) == ("", "Hi", [], "stop")


def test_a_reply_that_is_cut_off_between_messages_leaks_nothing(template):
    reply_format = prompted(template, think=True).reply_format
    between = tokens(f"{NEXT}{FINAL}", MARKS)
    for end in range(len(between)):
        reply = tokens(f"{ANALYSIS}Hm.", MARKS) + between[:end]
        assert read(reply_format, reply, "length") == ("Hm.", "", [], "length")


def test_off_means_that_the_prompt_is_past_the_analysis(template):
    assert prompted(template).text.endswith(f"{ANALYSIS}{NEXT}{FINAL}")
    assert prompted(template, tools=TOOLS).text.endswith(f"{ANALYSIS}{NEXT}")
    assert "Reasoning: low" in prompted(template).text


@pytest.mark.parametrize("think", [False, True])
def test_calls_and_json_are_held_to_their_form(template, controls, think):
    thought = f"Hm.{NEXT}" * think
    made = prompted(template, think=think, tools=TOOLS, controls=controls)
    for header in HEADERS:
        reply = f'{thought}{header}{{"count": 3}}'
        assert accepts(made.grammar, reply, controls), header
        assert not accepts(made.grammar, reply.replace("3", "4"), controls)
        said = read(made.reply_format, tokens(reply, controls))
        assert said == ("Hm." * think, "", [("add", {"count": 3})], "tool_calls")
    assert accepts(made.grammar, f"{thought}{FINAL}Three.", controls)

    made = prompted(template, think=think, schema=COUNT, controls=controls)
    reply = f'{thought}{FINAL * think}{{"count": 3}}'
    assert accepts(made.grammar, reply, controls)
    assert read(made.reply_format, tokens(reply, controls))[1] == '{"count": 3}'


def test_the_grammar_allows_only_calls_that_are_read(template, controls):
    made = prompted(template, tools=TOOLS, tool_choice="required", controls=controls)
    for seed in range(15):
        reply = babble(made.grammar, random.Random(seed), controls)
        said = read(made.reply_format, reply)
        assert said == ("", "", [("add", {"count": 3})], "tool_calls"), reply


def test_words_may_come_before_a_call(template, controls):
    reply = (
        f'{ANALYSIS}Hm.{NEXT}<|channel|>commentary<|message|>Wait.{NEXT}{HEADERS[0]}{{"count":3}}'
    )
    made = prompted(template, think=True, tools=TOOLS, constrain=False)
    said = read(made.reply_format, tokens(reply, controls))
    assert said == ("Hm.", "Wait.", [("add", {"count": 3})], "tool_calls")


def test_the_template_shows_tools_calls_and_results_itself(template):
    call = Message("assistant", "", tool_calls=[ToolCall("", "add", {"count": 3})])
    text = prompted(template, [Message("user", "Go"), call, Message("tool", "4")], tools=TOOLS).text
    assert "namespace functions" in text and f'{HEADERS[3]}{{"count": 3}}<|call|>' in text
    assert "<|start|>functions.add to=assistant" in text
