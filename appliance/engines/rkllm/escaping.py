"""Keeping a caller's text plain where a model has no tokenizer beside it."""

import re

from appliance.engines.protocol import ESCAPE

_ESCAPED = re.compile(f"{ESCAPE}(.)", re.DOTALL)


def defused(text: str) -> str:
    """For the runtime's own tokenizer, which knows no escape: a zero-width space breaks a mark."""
    text = _ESCAPED.sub(lambda match: match[1] + "\u200b" * (match[1] != ESCAPE), text)
    return text.replace("<image>", "<\u200bimage>").replace("\0", " ")
