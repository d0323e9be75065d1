"""Cutting the middle out of a prompt that cannot fit, where its order allows that."""

from appliance.core.errors import prompt_too_long
from appliance.engines.protocol import Generate


def shortened(tokens: list[int], command: Generate, context: int, opening: int) -> list[int]:
    """The reply gets up to half of what is not kept. The first `opening` tokens always are."""
    if command.keep is None or len(tokens) < context:
        return tokens
    keep = max(command.keep, opening)
    if (free := context - keep) < 2:
        raise prompt_too_long(str(len(tokens)), context)
    end = free - max(1, min(command.max_tokens, free // 2))
    return tokens[:keep] + tokens[-end:]
