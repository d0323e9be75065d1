"""The one request that every dialect is translated into."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

TokenId = Annotated[int, Meta(ge=0, lt=2**31)]
Role = Literal["system", "user", "assistant", "tool"]


class Message(Struct, frozen=True):
    role: Role
    content: str


class Chat(Struct, frozen=True):
    messages: list[Message]
    template_arguments: dict[str, object] = {}


# A conversation for the model's template, or text or token ids to continue as they are.
Prompt = Chat | str | list[int]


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
    keep_alive: float | None = None

    @property
    def choices(self) -> int:
        return len(self.prompts) * self.n
