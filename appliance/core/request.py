"""The one request that every dialect is translated into."""

from itertools import takewhile
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

TokenId = Annotated[int, Meta(ge=0, lt=2**31)]
Role = Literal["system", "user", "assistant", "tool"]
Effort = Literal["low", "medium", "high"]


class Image(Struct, frozen=True):
    # An image file's bytes, and where in the message's text it stands.
    data: bytes
    offset: int = 0


class ToolCall(Struct, frozen=True):
    # Empty where the dialect has no ids, and order pairs a result with its call.
    id: str
    name: str
    arguments: dict[str, Any]


class Message(Struct, frozen=True):
    role: Role
    content: str
    images: list[Image] = []
    reasoning: str = ""
    tool_calls: list[ToolCall] = []
    # The call that a tool result answers, as far as the caller says.
    call_id: str = ""
    tool_name: str = ""


class Tool(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]


class NamedTool(Struct, frozen=True):
    name: str


class Chat(Struct, frozen=True, tag=True):
    messages: list[Message]
    template_arguments: dict[str, object] = {}
    tools: list[Tool] = []
    tool_choice: Literal["none", "auto", "required"] | NamedTool = "auto"
    parallel_calls: bool = True
    # Tools that were offered too, but that only their maker's servers or models can use.
    skipped_tools: list[str] = []
    # None leaves it to the model's settings.
    think: bool | None = None
    # How hard, for the few models that have levels.
    effort: Effort | None = None
    # Whether the reply goes on from a last turn by the assistant. None is wherever it can.
    continues: bool | None = None
    # What the model reads in place of `tools`, which its calls are still held to.
    shown_tools: list[Tool] | None = None
    # Whether it reads them as outlines, and not as JSON schemas.
    short_tools: bool = False
    # System text that comes after the tools, so that they stay cached when it changes. The last
    # part is what may differ from one request to the next.
    late_system: list[str] = []
    # Where there is a grammar, the reply is prose, although the tools stay in the prompt.
    words_only: bool = False

    @property
    def images(self) -> list[Image]:
        """In the order in which they stand in the prompt."""
        return [i for m in self.messages for i in sorted(m.images, key=lambda image: image.offset)]

    @property
    def answered_calls(self) -> list[ToolCall]:
        """The calls that have been made since the user last spoke."""
        turn = takewhile(lambda message: message.role != "user", reversed(self.messages))
        return [call for message in reversed([*turn]) for call in message.tool_calls]

    @property
    def last_reply(self) -> Message | None:
        """The last turn, if it is the assistant's."""
        return next((it for it in self.messages[-1:] if it.role == "assistant"), None)

    @property
    def requires_call(self) -> bool:
        return self.tool_choice not in ("none", "auto")


class Infill(Struct, frozen=True, tag=True):
    """Text is wanted between these two."""

    prefix: str
    suffix: str


# A conversation for the model's template, or text or token ids to continue as they are.
Prompt = Chat | Infill | str | list[int]


class Request(Struct, frozen=True, kw_only=True):
    model: str
    prompts: list[Prompt]
    n: int = 1
    # Only the fields of `Sampling` that the caller set; the model's settings fill in the rest.
    sampling: dict[str, object] = {}
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    logit_bias: dict[int, float] = {}
    ignore_eos: bool = False
    skip_special_tokens: bool = True
    echo: bool = False
    # How many alternatives to report beside each token's log-probability.
    logprobs: int | None = None
    # The reply is JSON that fits this. {"type": "object"} is the dialects' plain JSON mode.
    schema: dict[str, Any] | None = None
    # How many tokens at the start of a plain prompt survive `overflow=trim`.
    n_keep: int = 0
    keep_alive: float | None = None
    # In place of the model's setting.
    short_tools: Literal["on", "off"] | None = None

    @property
    def choices(self) -> int:
        return len(self.prompts) * self.n
