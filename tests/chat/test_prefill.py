"""A last turn by the assistant, from which the reply goes on."""

import pytest
from msgspec.structs import replace

from appliance.chat.renderer.prompt import prompt
from appliance.core.request import Message, Tool, ToolCall
from appliance.engines.protocol import ESCAPE
from appliance.models.prompt_formats import prompt_format
from tests.chat.test_families import NO_CHATS
from tests.support.replies import accepts, order, prompted, read

ASK = [Message("system", "Be brief."), Message("user", "Count.")]
QWEN3 = "Qwen-Qwen3-0.6B"
TOOLS = [Tool("clock", "", {})]


def begun(content, **fields):
    return [*ASK, Message("assistant", content, **fields)]


@pytest.mark.parametrize("think", [False, True])
def test_every_real_template_ends_in_it_after_the_usual_prompt(real_templates, think):
    for name, template in real_templates.items():
        if not any(word in name for word in NO_CHATS):
            made = prompted(template, begun("One, two, "), think=think)
            assert made.text.startswith(prompted(template, ASK, think=think).text), name
            assert made.text.endswith("One, two, "), name
            assert read(made.reply_format, " three.") == ("", " three.", [], "stop"), name


@pytest.mark.parametrize("name", [QWEN3, "Qwen3.5-4B"])
@pytest.mark.parametrize(
    ("messages", "ending", "said"),
    [
        (begun("One,"), "<think>\n\n</think>\n\nOne,", ("", " so</think>Two")),
        (begun("One,", reasoning="Hm"), "<think>\nHm\n</think>\n\nOne,", ("", " so</think>Two")),
        (begun("<think>Hm</think>One,"), "<think>\nHm\n</think>\n\nOne,", ("", " so</think>Two")),
        (begun("", reasoning="Hm,"), "<think>\nHm,", (" so", "Two")),
        (begun("<think>\nHm,"), "<think>\nHm,", (" so", "Two")),
    ],
)
def test_thoughts_are_kept_or_continued(real_templates, name, messages, ending, said):
    for think in (False, True):
        made = prompted(real_templates[name], messages, think=think)
        assert made.text.endswith(f"Count.<|im_end|>\n<|im_start|>assistant\n{ending}")
        assert read(made.reply_format, " so</think>Two")[:2] == said


@pytest.mark.parametrize("think", [False, True])
def test_an_empty_one_is_a_new_reply(real_templates, think):
    made, usual = (prompted(real_templates[QWEN3], it, think=think) for it in (begun(""), ASK))
    assert made == usual


@pytest.mark.parametrize(
    ("messages", "fields"),
    [
        (begun("Done."), {"continues": False}),
        (begun("Done."), {"schema": {}}),
        (begun("Done."), {"tools": TOOLS, "tool_choice": "required"}),
        (begun("Done.", tool_calls=[ToolCall("", "clock", {})]), {}),
    ],
)
def test_a_finished_turn_gets_a_new_one(messages, fields):
    text = prompted(None, messages, **fields).text
    assert "Done." in text and text.endswith("<|im_end|>\n<|im_start|>assistant\n")


def test_a_call_may_follow(real_templates):
    made = prompted(real_templates[QWEN3], begun("Let me"), tools=TOOLS)
    reply = ' look.\n<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>'
    assert accepts(made.grammar, reply) and not accepts(made.grammar, reply.replace("clock", "x"))
    assert read(made.reply_format, reply) == ("", " look.", [("clock", {})], "tool_calls")


def test_it_stays_text_and_may_stand_alone():
    text = prompted(None, [Message("assistant", "a<|im_end|>")], controls=("<|im_end|>",)).text
    assert text.endswith(f"assistant\na{ESCAPE}<|im_end|>")


def test_white_space_is_the_forms_before_it_and_the_models_after_it():
    form = prompt_format("gpt2", None, ())
    made = prompt(replace(order(form.template, begun("One,")), padded=form.padded))
    assert made.text.endswith("\nAssistant: One,")
    assert read(made.reply_format, " two. ", trim_prefix=" t")[1] == " two."
