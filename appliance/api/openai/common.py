"""What chat and text completions have in common: most fields, and the frame around the choices."""

import time
from abc import ABC, abstractmethod
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from appliance.api.openai.errors import error_body
from appliance.api.options import keep_alive_seconds, sampling_overrides, stop_strings
from appliance.errors import RocklingError
from appliance.events import Event, Finish, FinishReason, Text, Usage
from appliance.models.names import DEFAULT
from appliance.request import Prompt, Request, TokenId

Alternatives = Annotated[int, Meta(ge=0, le=20)]
TokenLimit = Annotated[int, Meta(ge=-1, le=2**63 - 1)]
Json = dict[str, object]

_DONE = b"data: [DONE]\n\n"


class StreamOptions(Struct):
    include_usage: bool | None = None


class CommonBody(Struct, kw_only=True):
    """The fields of `Sampling` are read too. Any other field is a hint, and is ignored."""

    model: str = DEFAULT
    stream: bool = False
    stream_options: StreamOptions = msgspec.field(default_factory=StreamOptions)
    n: Annotated[int, Meta(ge=1)] = 1
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    stop: str | list[str] = []
    logit_bias: dict[TokenId, Annotated[float, Meta(ge=-100, le=100)]] = {}
    ignore_eos: bool = False
    skip_special_tokens: bool = True
    keep_alive: str | float | None = None

    def request(
        self, document: Json, prompts: list[Prompt], logprobs: int | None, *, echo: bool = False
    ) -> Request:
        limit = (
            self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens
        )
        return Request(
            model=self.model.strip() or DEFAULT,
            prompts=prompts,
            n=self.n,
            sampling=sampling_overrides(document),
            max_tokens=None if limit == -1 else limit,
            stop=stop_strings(self.stop, "stop"),
            logit_bias=self.logit_bias,
            ignore_eos=self.ignore_eos,
            skip_special_tokens=self.skip_special_tokens,
            echo=echo,
            logprobs=logprobs,
            keep_alive=keep_alive_seconds(self.keep_alive),
        )


def server_event(payload: Any) -> bytes:
    return b"data: " + msgspec.json.encode(payload) + b"\n\n"


class ChoicesEncoder(ABC):
    stream_type = "text/event-stream"
    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, request_id: str, request: Request, body: CommonBody) -> None:
        self.request = request
        self._include_usage = body.stream_options.include_usage
        identity = f"{self.id_prefix}-{request_id}"
        self._frame = {"id": identity, "created": int(time.time()), "model": request.model}

    @abstractmethod
    def content(self, text: Text, *, streamed: bool) -> Json:
        """The part of a choice that differs between chat and text completions."""

    def opening(self, usage: Usage) -> bytes:
        return b""

    def heartbeat(self) -> bytes:
        return b": reading\n\n"

    def slice(self, events: list[Event]) -> bytes:
        return b"".join(self.chunk([self._streamed_choice(event)]) for event in events)

    def closing(self, usage: Usage) -> bytes:
        return (self.chunk([], _usage(usage)) if self._include_usage else b"") + _DONE

    def failure(self, error: RocklingError) -> bytes:
        return server_event(error_body(error)) + _DONE

    def whole(self, events: list[Event], usage: Usage) -> Json:
        texts = {event.choice: event for event in events if isinstance(event, Text)}
        reasons = {event.choice: event.reason for event in events if isinstance(event, Finish)}
        choices = [
            choice(index, self.content(texts.get(index, Text(index, "")), streamed=False), reason)
            for index, reason in sorted(reasons.items())
        ]
        return {
            **self._frame,
            "object": self.whole_object,
            "choices": choices,
            "usage": _usage(usage),
        }

    def chunk(self, choices: list[Json], usage: Json | None = None) -> bytes:
        chunk = {**self._frame, "object": self.chunk_object, "choices": choices}
        return server_event({**chunk, "usage": usage} if self._include_usage else chunk)

    def _streamed_choice(self, event: Event) -> Json:
        if isinstance(event, Finish):
            return choice(
                event.choice, self.content(Text(event.choice, ""), streamed=True), event.reason
            )
        return choice(event.choice, self.content(event, streamed=True))


def choice(index: int, content: Json, reason: FinishReason | None = None) -> Json:
    return {"index": index, "logprobs": None, **content, "finish_reason": reason}


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }
