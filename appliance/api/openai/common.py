"""What chat and text completions have in common: most fields, and the frame around the choices."""

import time
from abc import ABC, abstractmethod
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from appliance.api.encoding import EVENT_STREAM, SSE_HEARTBEAT, Json, data_event
from appliance.api.errors import openai_error
from appliance.api.openai.fields import ResponseFormat, TokenLimit, schema_of
from appliance.api.options import keep_alive_seconds, sampling_overrides, stop_strings
from appliance.core.errors import RocklingError
from appliance.core.events import Event, Finish, FinishReason, Text, Usage
from appliance.core.request import Prompt, Request, TokenId
from appliance.models.names import DEFAULT

_DONE = b"data: [DONE]\n\n"


class StreamOptions(Struct):
    include_usage: bool | None = None


class ChoicesBody(Struct, kw_only=True):
    """The fields of `Sampling` are read too. Any other field is a hint, and is ignored."""

    model: str = DEFAULT
    stream: bool = False
    stream_options: StreamOptions = msgspec.field(default_factory=StreamOptions)
    n: Annotated[int, Meta(ge=1)] = 1
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    # llama-server's name, which wins there too. Its clients send a negative one as a default.
    n_predict: Annotated[int, Meta(le=2**63 - 1)] = -1
    stop: str | list[str] = []
    logit_bias: dict[TokenId, Annotated[float, Meta(ge=-100, le=100)] | None] = {}
    ignore_eos: bool = False
    skip_special_tokens: bool = True
    response_format: ResponseFormat | None = None
    keep_alive: str | float | None = None

    def request(self, document: Json, prompts: list[Prompt], logprobs: int | None) -> Request:
        limit = (
            self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens
        )
        limit = limit if self.n_predict < 0 else self.n_predict
        return Request(
            model=self.model.strip() or DEFAULT,
            prompts=prompts,
            n=self.n,
            sampling=sampling_overrides(document),
            max_tokens=None if limit == -1 else limit,
            stop=stop_strings(self.stop, "stop"),
            logit_bias={token: bias for token, bias in self.logit_bias.items() if bias},
            ignore_eos=self.ignore_eos,
            skip_special_tokens=self.skip_special_tokens,
            logprobs=logprobs,
            schema=schema_of(self.response_format, "response_format.json_schema"),
            keep_alive=keep_alive_seconds(self.keep_alive),
        )


class ChoicesEncoder(ABC):
    stream_type = EVENT_STREAM
    id_prefix: str
    whole_object: str
    chunk_object: str
    # Those that it does not spell as the core does.
    finish_reasons: dict[FinishReason, str] = {}

    def __init__(self, request_id: str, request: Request, body: ChoicesBody) -> None:
        self.request = request
        self._include_usage = body.stream_options.include_usage
        identity = f"{self.id_prefix}-{request_id}"
        self._frame = {"id": identity, "created": int(time.time()), "model": request.model}

    @abstractmethod
    def content(self, events: list[Event], *, streamed: bool) -> Json:
        """The part of a choice that differs between chat and text completions."""

    def opening(self, usage: Usage) -> bytes:
        return b""

    def heartbeat(self) -> bytes:
        return SSE_HEARTBEAT

    def slice(self, events: list[Event]) -> bytes:
        return b"".join(self.chunk([self._choice([event], streamed=True)]) for event in events)

    def closing(self, usage: Usage) -> bytes:
        return (self.chunk([], _usage(usage)) if self._include_usage else b"") + _DONE

    def failure(self, error: RocklingError) -> bytes:
        return data_event(openai_error(error)) + _DONE

    def whole(self, events: list[Event], usage: Usage) -> Json:
        choices = [
            self._choice([event for event in events if event.choice == index], streamed=False)
            for index in range(self.request.choices)
        ]
        return {
            **self._frame,
            "object": self.whole_object,
            "choices": choices,
            "usage": _usage(usage),
        }

    def chunk(self, choices: list[Json], usage: Json | None = None) -> bytes:
        chunk = {**self._frame, "object": self.chunk_object, "choices": choices}
        return data_event({**chunk, "usage": usage} if self._include_usage else chunk)

    def _choice(self, events: list[Event], *, streamed: bool) -> Json:
        last = events[-1]
        reason = (
            self.finish_reasons.get(last.reason, last.reason) if isinstance(last, Finish) else None
        )
        return choice(last.choice, self.content(events, streamed=streamed), reason)


def text_among(events: list[Event]) -> Text:
    """A choice's events come joined, so there is one at most."""
    return next((event for event in events if isinstance(event, Text)), Text(events[0].choice, ""))


def choice(index: int, content: Json, reason: str | None = None) -> Json:
    return {"index": index, "logprobs": None, **content, "finish_reason": reason}


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
