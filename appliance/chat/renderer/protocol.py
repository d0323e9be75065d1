"""What the daemon and the renderer, a child process, say to each other."""

from msgspec import Struct

from appliance.chat.schemas import Schema
from appliance.core.request import Chat, ToolCall

REMEDY = "Give it another with: rockling set MODEL template=@FILE"


class Render(Struct, frozen=True, tag=True):
    # None is ChatML.
    template: str | None
    # None is a raw completion, which needs only the schema's grammar.
    prompt: Chat | None
    schema: Schema | None
    bos: str
    eos: str
    control_tokens: tuple[str, ...]
    # The prompt is cut off just past this length, at which it is sure to be refused.
    longest: int
    # Whether the engine can hold a reply to a grammar.
    constrain: bool
    # What ends a turn in this template's form, and whether a reply starts with its white space.
    ends: tuple[str, ...] = ()
    padded: bool = False


class CheckReply(Struct, frozen=True, tag=True):
    render: Render
    text: str
    calls: list[ToolCall]
