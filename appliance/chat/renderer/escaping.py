"""Keeping a caller's text from being taken for control tokens or images."""

import functools
import itertools
import re
from typing import Any

from appliance.core.request import Message, Tool, ToolCall
from appliance.engines.protocol import ESCAPE, IMAGE

# What becomes of an escape when a template prints a list or a dict the way Python does.
_SPELLED_ESCAPE = repr(ESCAPE)[1:-1]
_NUMBERED_IMAGE = re.compile(f"{ESCAPE}.|{IMAGE}([0-9]+){IMAGE}", re.DOTALL)


class Escaper:
    def __init__(self, control_tokens: tuple[str, ...]) -> None:
        self._starts = _markup_starts(control_tokens)
        self._images = (f"{IMAGE}{number}{IMAGE}" for number in itertools.count())

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._starts.sub(ESCAPE, value)
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        return value

    def tool(self, tool: Tool) -> Tool:
        return Tool(*self.value([tool.name, tool.description, tool.parameters]))

    def message(self, message: Message) -> Message:
        """Its images become part of its text, numbered because messages may change places."""
        offsets = sorted(image.offset for image in message.images)
        spans = zip([0, *offsets], [*offsets, None], strict=True)
        first, *rest = (self.value(message.content[start:end]) for start, end in spans)
        calls = [ToolCall(c.id, *self.value([c.name, c.arguments])) for c in message.tool_calls]
        return Message(
            message.role,
            first + "".join(next(self._images) + text for text in rest),
            reasoning=self.value(message.reasoning),
            tool_calls=calls,
            call_id=message.call_id,
            tool_name=self.value(message.tool_name),
        )


def with_escapes_restored(prompt: str) -> str:
    return prompt.replace(_SPELLED_ESCAPE, ESCAPE)


def with_images_unnumbered(prompt: str) -> tuple[str, list[int]]:
    """The prompt with a plain mark for each image, and the numbers in their order."""
    numbers = [int(number) for number in _NUMBERED_IMAGE.findall(prompt) if number]
    return _NUMBERED_IMAGE.sub(lambda found: IMAGE if found[1] else found[0], prompt), numbers


@functools.lru_cache(maxsize=8)
def _markup_starts(control_tokens: tuple[str, ...]) -> re.Pattern[str]:
    markup = "|".join(map(re.escape, (ESCAPE, IMAGE, *control_tokens)))
    # An escape in the midst of a spelled one that was typed keeps it from being restored.
    return re.compile(rf"(?={markup})|(?<=\\)(?={_SPELLED_ESCAPE[1:]})")
