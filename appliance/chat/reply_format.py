"""What the prompt's maker tells the reply's reader."""

from msgspec import Struct

# For each tool on offer, the JSON types that each of its parameters takes.
Signatures = dict[str, dict[str, list[str]]]


class ReasoningTags(Struct, frozen=True):
    opening: str
    closing: str


THINK_TAGS = ReasoningTags("<think>", "</think>")
_KNOWN_TAGS = (
    THINK_TAGS,
    ReasoningTags("[THINK]", "[/THINK]"),  # Mistral
    ReasoningTags("<|channel>thought", "<channel|>"),  # Gemma
    ReasoningTags("<seed:think>", "</seed:think>"),
)


def reasoning_tags(template: str) -> ReasoningTags | None:
    return next((m for m in _KNOWN_TAGS if m.opening in template or m.closing in template), None)


def can_think(template: str | None) -> bool:
    return reasoning_tags(template or "") is not None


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
