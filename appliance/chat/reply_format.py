"""What the prompt's maker tells the reply's reader."""

import functools
import re

from msgspec import Struct
from msgspec.structs import replace

# For each tool on offer, the JSON types that each of its parameters takes.
Signatures = dict[str, dict[str, list[str]]]


class ReasoningTags(Struct, frozen=True):
    opening: str
    closing: str
    # What stands between a tag and the text.
    gap: str = "\n"
    # What always follows the thoughts, and what then opens an answer.
    handover: str = ""
    answer: str = ""
    # A regular expression for the marks that are no part of the answer, and the control tokens
    # among them.
    markup: str = ""
    marks: tuple[str, ...] = ()


THINK_TAGS = ReasoningTags("<think>", "</think>")
# gpt-oss writes a row of messages, each on a channel. A call's header is left for its family.
CHANNELS = ReasoningTags(
    "<|channel|>analysis<|message|>",
    "<|end|>",
    gap="",
    handover="<|start|>assistant",
    answer="<|channel|>final<|message|>",
    markup=r"<\|end\|>|<\|start\|>(assistant|\w*\Z)|"
    r"<\|channel\|>\w*( ?<\|constrain\|>\w*)?(<\|message\|>|\Z)",
    marks=("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"),
)
_GRANITE = replace(
    THINK_TAGS, answer="<response>", markup=r"\A\s*<response>\s*|\s?</response>\s*\Z"
)
# By what gives them away in a template. The first that is found counts.
_KNOWN_TAGS = {
    CHANNELS.opening: CHANNELS,
    "<response></response>": _GRANITE,
    "</think>": THINK_TAGS,
    "[THINK]": ReasoningTags("[THINK]", "[/THINK]"),  # Mistral
    "<|channel>thought": ReasoningTags("<|channel>thought", "<channel|>"),  # Gemma
    "<seed:think>": ReasoningTags("<seed:think>", "</seed:think>"),
}
# These models reason unasked, though their templates speak only of past thoughts: gpt-oss, the
# first DeepSeek-R1, LFM2.5-8B-A1B and Kimi-K2-Thinking.
_REASONS_UNASKED = (
    CHANNELS.opening,
    "<\uff5cAssistant\uff5c>",
    "preserve_thinking | default(false)",
    "last_non_tool_call_assistant_msg",
)
_NAMED_THINKING = re.compile(r"(?<![a-z])(?<!no[-_])(?<!non[-_])thinking", re.IGNORECASE)
_BLOCK = re.compile(r"\{%[-+\s]*(end)?(?:for|macro)\b")


def reasoning_tags(template: str) -> ReasoningTags:
    """Any model may surprise with the usual ones."""
    return next((tags for sign, tags in _KNOWN_TAGS.items() if sign in template), THINK_TAGS)


def has_switch(template: str) -> bool:
    """Whether the template turns reasoning off by itself."""
    return "enable_thinking" in template or reasoning_tags(template) is _GRANITE


def can_think(template: str | None, *names: str) -> bool:
    """`names` are the model's and its file's: only they tell LFM2.5-Thinking from -Instruct."""
    return _speaks_of_thoughts(template or "", named=any(map(_NAMED_THINKING.search, names)))


@functools.lru_cache(maxsize=64)
def _speaks_of_thoughts(template: str, *, named: bool) -> bool:
    """Many plain models share a template with one that reasons, and it tidies past thoughts.

    So tags count only outside the loops over messages. This is read from the text, since the
    daemon runs no template.
    """
    tags = reasoning_tags(template)
    unasked = named or any(sign in template for sign in _REASONS_UNASKED)
    text = template if unasked or has_switch(template) else _outside_loops(template)
    return tags.opening in text or tags.closing in text


def _outside_loops(template: str) -> str:
    """And outside macros, which loops call. A turn's opening may be written in the last round."""
    parts, depth, start = [], 0, 0
    for block in _BLOCK.finditer(template):
        if not depth:
            parts.append(template[start : block.start()])
        depth, start = depth + (-1 if block[1] else 1), block.end()
    _, opens_a_turn, opening = template.rpartition("add_generation_prompt")
    return "".join([*parts, template[start:], opening if opens_a_turn else ""])


class ReplyFormat(Struct, frozen=True):
    """How to take a reply apart. By default it is plain text."""

    reasoning_tags: ReasoningTags | None = None
    # The prompt ends inside the tags.
    thinking: bool = False
    # The name of the form in which calls are looked for.
    family: str | None = None
    tools: Signatures = {}
    max_calls: int = 0
    json: bool = False
    # Marks that end the turn, though the engine may not know it.
    ends: tuple[str, ...] = ()
    # White space around the answer belongs to the prompt's form.
    padded: bool = False
    # The reply goes on from the caller's own words, so white space at its start counts.
    continues: bool = False
