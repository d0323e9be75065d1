"""The text of the next few requests, when the owner asks for it. It never leaves memory."""

import asyncio
import logging
import time
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from appliance.core.events import Event, Reasoning, Text, ToolCallEvent
from appliance.core.request import Chat, Infill, Prompt, ToolCall

log = logging.getLogger(__name__)

# A spoken command takes four: hearing it, the call, the reply, and speaking that.
USUAL_REQUESTS, MOST_REQUESTS = 10, 50
# How long a recording waits for its requests, and how long each one's text is then kept.
KEPT_SECONDS = 3600
# Enough for a large house's system prompt, and little enough for a phone to show.
_LONGEST_PASSAGE, _LONGEST_PROMPT = 40_000, 60_000


class Passage(Struct):
    # A message's role, or else what the text is, such as `reply` or `tool call`.
    role: str
    text: str


class Transcript:
    """What one request said, and what it was answered."""

    def __init__(self, prompt: Prompt | None) -> None:
        self.prompt = [] if prompt is None else _abridged([*_passages(prompt)])
        self.reply: list[Passage] = []

    def add(self, role: str, text: str) -> None:
        """Pieces of one role join up."""
        if not self.reply or self.reply[-1].role != role:
            self.reply.append(Passage(role, ""))
        self.reply[-1].text = (self.reply[-1].text + text)[:_LONGEST_PASSAGE]

    def add_events(self, events: list[Event]) -> None:
        """Of several choices, the first."""
        for event in events:
            match event:
                case Reasoning(0, text):
                    self.add("reasoning", text)
                case Text(0, text):
                    self.add("reply", text)
                case ToolCallEvent(0, _, call):
                    self.add("tool call", f"{_spelt(call)}\n")


class Recorder:
    def __init__(self) -> None:
        # By the request's id.
        self.transcripts: dict[str, Transcript] = {}
        self._wanted = 0
        self._until = 0.0

    @property
    def wanted(self) -> int:
        """How many more requests it will record."""
        return self._wanted if time.monotonic() < self._until else 0

    def start(self, requests: int) -> None:
        self._wanted, self._until = requests, time.monotonic() + KEPT_SECONDS
        log.warning("The owner is recording the text of the next %d requests", requests)

    def forget(self) -> None:
        self._wanted = 0
        self.transcripts.clear()

    def take(self, request_id: str, prompt: Prompt | None = None) -> Transcript | None:
        if not self.wanted:
            return None
        self._wanted -= 1
        if len(self.transcripts) >= MOST_REQUESTS:  # Of this recording and earlier ones.
            del self.transcripts[next(iter(self.transcripts))]
        self.transcripts[request_id] = transcript = Transcript(prompt)
        asyncio.get_running_loop().call_later(KEPT_SECONDS, self.transcripts.pop, request_id, None)
        return transcript


def _passages(prompt: Prompt) -> Iterator[Passage]:
    match prompt:
        case Chat(messages):
            for message in messages:
                if text := "[image] " * len(message.images) + message.content:
                    yield Passage(message.role, text)
                yield from (Passage("tool call", _spelt(call)) for call in message.tool_calls)
        case Infill(prefix, suffix):
            yield from (Passage("prefix", prefix), Passage("suffix", suffix))
        case str():
            yield Passage("prompt", prompt)
        case _:
            yield Passage("prompt", f"[{len(prompt)} token ids]")


def _spelt(call: ToolCall) -> str:
    return f"{call.name} {msgspec.json.encode(call.arguments).decode()}"


def _abridged(passages: list[Passage]) -> list[Passage]:
    """The first, and as many of the last as fit."""
    kept = [_shortened(it, _LONGEST_PASSAGE) for it in passages[:1]]
    room, others = _LONGEST_PROMPT - sum(len(it.text) for it in kept), passages[1:]
    while others and room > 0:
        kept.insert(1, _shortened(others.pop(), room))
        room -= len(kept[1].text) + 100  # Even an empty one takes some.
    if others:
        kept.insert(1, Passage("left out", f"[{len(others):,} messages]"))
    return kept


def _shortened(passage: Passage, length: int) -> Passage:
    text, half = passage.text, length // 2 + 1
    if (excess := len(text) - 2 * half) <= 0:
        return passage
    gap = f"\n[{excess:,} characters left out]\n"
    return Passage(passage.role, text[:half] + gap + text[-half:])
