"""A worker's outputs on one request, turned into its events and its usage."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial

from msgspec.structs import replace

from appliance.chat.parser.decoder import Decoder
from appliance.core.errors import BadReplyError
from appliance.core.events import (
    Event,
    Finish,
    FinishReason,
    Reasoning,
    Text,
    Token,
    ToolCallEvent,
    Usage,
)
from appliance.core.request import Request, ToolCall
from appliance.engines import protocol
from appliance.serving.tracker import RequestStats
from appliance.workers.handle import Jobs


class Reply:
    def __init__(self, request: Request, decoders: list[Decoder], jobs: Jobs, stats: RequestStats):
        self._request = request
        self._decoders = dict(enumerate(decoders))  # Of the choices that have not finished.
        self._jobs = jobs
        self._stats = stats
        self._unaccepted = len(decoders)
        self._events: list[Event] = []
        # Why a tool call is lost, as a clause.
        self.fault: str | None = None
        # Has the last word on each call before the caller hears of it.
        self.revise_call: Callable[[ToolCall], ToolCall] = lambda call: call
        stats.usage = Usage()
        stats.count_unread = partial(jobs.unread, jobs.ids[:: request.n])

    async def accepted(self) -> None:
        """Wait until the worker has taken every prompt, so that a refusal precedes any stream."""
        while self._unaccepted:
            await self._receive()

    async def first_words(self) -> list[Event]:
        """Wait until there is something to stream, or else for the end."""
        while self._decoders and (self.fault or not self._events):
            await self._receive()
        return joined(self._events)

    def abandon(self) -> None:
        for choice in self._decoders:
            self._jobs.cancel(self._jobs.ids[choice])

    async def preview(self) -> list[Event]:
        """Wait for the end, and return the events that iterating will then give."""
        while self._decoders:
            await self._receive()
        return joined(self._events)

    async def __aiter__(self) -> AsyncIterator[list[Event]]:
        """Events in the worker's time slices."""
        while self._events or self._decoders:
            if not self._events:
                await self._receive()
            if self.fault:
                raise unusable_reply(self.fault)
            events, self._events = [*map(self._revised, joined(self._events))], []
            if self._stats.transcript:
                self._stats.transcript.add_events(events)
            if events:
                yield events

    def _revised(self, event: Event) -> Event:
        if isinstance(event, ToolCallEvent):
            return replace(event, call=self.revise_call(event.call))
        return event

    async def _receive(self) -> None:
        for output in await self._jobs.receive():
            choice = output.job - self._jobs.ids[0]
            if choice in self._decoders:  # Or a stop string has ended it, and the worker ran on.
                self._events += self._handle(choice, output)

    def _handle(self, choice: int, output: protocol.EngineOutput) -> Iterator[Event]:
        request, stats = self._request, self._stats
        counts_prompt = choice % request.n == 0  # A prompt counts once, however many choices.
        match output:
            case protocol.Accepted(_, prompt_tokens, dropped_tokens):
                if dropped_tokens:
                    stats.notices["trimmed"] = f"{dropped_tokens} tokens"
                self._unaccepted -= 1
                stats.usage.prompt_tokens += prompt_tokens if counts_prompt else 0
            case protocol.Started(_, cached_tokens):
                stats.started = stats.started or stats.age
                stats.usage.cached_tokens += cached_tokens if counts_prompt else 0
            case protocol.Echoed(_, text, tokens):
                prompt = request.prompts[choice // request.n]
                yield Text(choice, prompt if isinstance(prompt, str) else text, tokens)
            case protocol.Sampled(_, token):
                self._count_token()
                yield from self._decode(self._decoders[choice], token)
                if self._decoders[choice].stopped:
                    self._jobs.cancel(output.job)
                    yield from self._finish(choice, "stop")
            case protocol.RemoteDelta():
                stats.first_token = stats.first_token or stats.age
                yield from self._decoders[choice].adopt(output)
            case protocol.Finished(reason=reason, usage=Usage() as usage):
                stats.usage.prompt_tokens += usage.prompt_tokens if counts_prompt else 0
                stats.usage.cached_tokens += usage.cached_tokens if counts_prompt else 0
                stats.usage.completion_tokens += usage.completion_tokens
                stats.usage.reasoning_tokens += usage.reasoning_tokens
                yield from self._finish(choice, reason)
            case protocol.Finished(_, reason, prompt_tokens, cached_tokens, by_grammar):
                if counts_prompt:
                    stats.usage.prompt_tokens += prompt_tokens or 0
                    stats.usage.cached_tokens += cached_tokens or 0
                if reason == "stop" and not by_grammar:  # The model wrote its end token.
                    self._count_token()
                yield from self._finish(choice, reason)

    def _decode(self, decoder: Decoder, token: Token) -> list[Event]:
        was_thinking, events = decoder.thinking, decoder.feed(token)
        if (was_thinking and decoder.thinking) or any(isinstance(e, Reasoning) for e in events):
            self._stats.usage.reasoning_tokens += 1
        return events

    def _count_token(self) -> None:
        self._stats.first_token = self._stats.first_token or self._stats.age
        self._stats.usage.completion_tokens += 1

    def _finish(self, choice: int, reason: FinishReason) -> list[Event]:
        decoder = self._decoders.pop(choice)
        events = decoder.finish(reason)
        self.fault = self.fault or decoder.fault
        assert isinstance(events[-1], Finish)
        self._stats.outcome = events[-1].reason
        return events


def unusable_reply(fault: str) -> BadReplyError:
    return BadReplyError(
        f"The model's reply cannot be used: {fault}. Ask again, or choose a model that is better "
        "with tools."
    )


def joined(events: list[Event]) -> list[Event]:
    """Each choice's reasoning as one event and its text as one, then its calls and its finish."""
    thoughts: dict[int, str] = defaultdict(str)
    texts: dict[int, list[Text]] = defaultdict(list)
    for event in events:
        if isinstance(event, Reasoning) and event.text:
            thoughts[event.choice] += event.text
        elif isinstance(event, Text) and (event.text or event.tokens):
            texts[event.choice].append(event)
    return [
        *(Reasoning(choice, text) for choice, text in thoughts.items()),
        *(
            Text(choice, "".join(p.text for p in parts), [t for p in parts for t in p.tokens])
            for choice, parts in texts.items()
        ),
        *(event for event in events if isinstance(event, ToolCallEvent | Finish)),
    ]
