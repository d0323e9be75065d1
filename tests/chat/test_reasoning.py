import pytest

from appliance.chat.families import FAMILIES
from appliance.chat.reply_format import can_think
from appliance.core.request import Message, Tool, ToolCall
from tests.support.replies import MARKS, accepts, prompted, read, tokens

# With a switch or without, opened by the prompt or by the model, and in each family's marks.
THINKERS = [
    "Qwen-Qwen3-0.6B",
    "Qwen3.5-4B",
    "Qwen-QwQ-32B",
    "HuggingFaceTB-SmolLM3-3B",
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B",
    "LFM2.5-8B-A1B",
    "Kimi-K2-Thinking",
    "mistralai-Ministral-3-14B-Reasoning-2512",
    "google-gemma-4-31B-it",
]
COUNT = {"properties": {"count": {"type": "integer"}}, "required": ["count"]}


@pytest.fixture(params=THINKERS)
def template(request, real_templates):
    return real_templates[request.param]


@pytest.fixture(params=[(), MARKS], ids=["text", "control"])
def controls(request):
    return request.param


def test_off_means_that_the_prompt_has_closed_the_thoughts(template):
    made = prompted(template, think=False)
    assert can_think(template)
    assert made.text.rstrip().endswith(made.reply_format.reasoning_tags.closing)
    assert read(made.reply_format, "Hello") == ("", "Hello", [], "stop")


def test_thoughts_are_split_from_the_answer(template, controls):
    reply_format = prompted(template, think=True).reply_format
    marks = reply_format.reasoning_tags
    thoughts = ("" if reply_format.thinking else marks.opening) + "\nOne. Two\n"
    reply = tokens(f"{thoughts}{marks.closing}\n\nYes. No", controls)
    assert read(reply_format, reply, stop=(".",)) == ("One. Two", "Yes", [], "stop")
    assert read(reply_format, tokens(thoughts, controls), "length") == (
        "One. Two",
        "",
        [],
        "length",
    )


def test_a_schema_holds_only_what_follows_the_thoughts(template, controls):
    made = prompted(template, think=True, schema=COUNT, controls=controls)
    thoughts = f"Maybe {{3}}?{made.reply_format.reasoning_tags.closing}\n\n"
    reply = thoughts + '{"count": 3}'
    assert accepts(made.grammar, reply, controls)
    assert read(made.reply_format, tokens(reply, controls)) == (
        "Maybe {3}?",
        '{"count": 3}',
        [],
        "stop",
    )
    for wrong in ("Maybe", thoughts, thoughts + "Three"):
        assert not accepts(made.grammar, wrong, controls)


def test_a_call_may_follow_the_thoughts(template, controls):
    made = prompted(template, think=True, tools=[Tool("add", "", COUNT)], controls=controls)
    thoughts = f"Hm.{made.reply_format.reasoning_tags.closing}\n\n"
    good, bad = (
        thoughts + FAMILIES[made.reply_format.family].write([ToolCall("", name, {"count": 3})])
        for name in ("add", "other")
    )
    assert accepts(made.grammar, good, controls) and not accepts(made.grammar, bad, controls)
    assert accepts(made.grammar, thoughts + "Three.", controls)
    events = read(made.reply_format, tokens(good, controls))
    assert events == ("Hm.", "", [("add", {"count": 3})], "tool_calls")


def test_a_plain_model_is_left_alone(real_templates):
    template = real_templates["Qwen-Qwen2.5-7B-Instruct"]
    assert not can_think(template) and not can_think(None)
    made = prompted(template, think=True, schema=COUNT)
    assert made.text.endswith("assistant\n") and accepts(made.grammar, '{"count": 3}')
    answer = " <b> and <think> are tags "
    assert read(prompted(template).reply_format, answer) == ("", answer, [], "stop")


@pytest.mark.parametrize("name", ["LFM2.5-Instruct", "LFM2.5-VL", "like-qwen3-instruct"])
@pytest.mark.parametrize("think", [False, True])
def test_so_is_one_whose_template_only_tidies_past_thoughts(real_templates, name, think):
    assert "</think>" in real_templates[name] and not can_think(real_templates[name])
    made = prompted(real_templates[name], think=think, schema=COUNT)
    assert made.text.endswith("assistant\n") and accepts(made.grammar, '{"count": 3}')
    assert read(made.reply_format, '{"count": 3}') == ("", '{"count": 3}', [], "stop")
    surprise = read(prompted(real_templates[name]).reply_format, "<think>Hm.</think>Yes.")
    assert surprise == ("Hm.", "Yes.", [], "stop")


@pytest.mark.parametrize(
    "names", [("lfm2.5-thinking:1.2b", "model.gguf"), ("mine", "LFM2.5-1.2B-Thinking-Q4_0.gguf")]
)
def test_a_name_tells_a_reasoning_model_from_the_plain_one_with_its_template(real_templates, names):
    template = real_templates["LFM2.5-Instruct"]
    assert can_think(template, *names)
    assert prompted(template, names=names).text.endswith("<think>\n\n</think>\n\n")
    made = prompted(template, names=names, think=True, schema=COUNT)
    assert accepts(made.grammar, 'Hm.</think>\n\n{"count": 3}')
    begun = [Message("user", "Hi"), Message("assistant", "<think>Hm")]
    assert prompted(template, begun, names=names).reply_format.thinking
    assert not can_think(real_templates["Qwen-Qwen2.5-7B-Instruct"], *names)


@pytest.mark.parametrize(
    "name", ["LFM2.5-1.2B-Instruct", "lfm-non-thinking", "lfm_no_thinking", "lfm:nothinking"]
)
def test_other_names_leave_it_plain(real_templates, name):
    assert not can_think(real_templates["LFM2.5-Instruct"], name)


def test_the_first_deepseek_r1_reasons_though_its_template_opens_no_thought(real_templates):
    later = real_templates["deepseek-ai-DeepSeek-R1-Distill-Llama-8B"]
    first = later.replace("<think>\\n", "")
    assert "<think>" not in first and can_think(first)
    assert prompted(first).text.endswith("<think>\n\n</think>\n\n")


def test_granites_response_tags_are_no_part_of_the_answer(real_templates):
    template = real_templates["ibm-granite-granite-3.3-2B-Instruct"]
    assert can_think(template) and "think>" not in prompted(template).text
    reply = "<think>Hm.</think>\n<response>Use <response></response> tags.\n</response>"
    reply_format = prompted(template, think=True).reply_format
    for cuts in (None, ()):
        said = read(reply_format, tokens(reply, cuts=cuts))
        assert said == ("Hm.", "Use <response></response> tags.", [], "stop")
    made = prompted(template, think=True, schema=COUNT)
    reply = 'Hm.</think><response>{"count": 3}'
    assert accepts(made.grammar, reply)
    assert read(made.reply_format, reply) == ("Hm.", '{"count": 3}', [], "stop")
