"""What a template's source tells about its model."""

from appliance.chat.reply_format import ThoughtMarks

THINK_TAGS = ThoughtMarks("<think>", "</think>")
_KNOWN_MARKS = (
    THINK_TAGS,
    ThoughtMarks("[THINK]", "[/THINK]"),  # Mistral
    ThoughtMarks("<|channel>thought", "<channel|>"),  # Gemma
    ThoughtMarks("<seed:think>", "</seed:think>"),
)


def thought_marks(template: str) -> ThoughtMarks | None:
    return next((m for m in _KNOWN_MARKS if m.opening in template or m.closing in template), None)


def can_think(template: str | None) -> bool:
    return thought_marks(template or "") is not None
