"""What the daemon and the renderer, a child process, say to each other."""

from msgspec import Struct

from appliance.chat.reply_format import ReplyFormat
from appliance.chat.schemas import Schema
from appliance.core.request import Chat, ToolCall
from appliance.engines.protocol import Grammar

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
    # The model's and its file's, since a template may not tell whether it reasons.
    names: tuple[str, ...] = ()


class RenderedPrompt(Struct, frozen=True, tag=True):
    text: str
    grammar: Grammar | None = None
    reply_format: ReplyFormat = ReplyFormat()
    # Which of the chat's images each of the text's image marks stands for.
    images: list[int] = []


class CheckReply(Struct, frozen=True, tag=True):
    render: Render
    text: str
    calls: list[ToolCall]
