"""A reply as a row of blocks that open, grow and close: Responses' items, Anthropic's content."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from appliance.api.encoding import EVENT_STREAM
from appliance.api.tools import arguments_text
from appliance.core.events import Event, Finish, Reasoning, Text, ToolCallEvent
from appliance.core.request import ToolCall


@dataclass
class Block:
    index: int
    reasoning: bool = False
    call: ToolCall | None = None
    # Text, reasoning or a call's arguments, so far.
    pieces: list[str] = field(default_factory=list)
    # Neither still growing nor cut short.
    complete: bool = False

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class BlockEncoder(ABC):
    """Encodes a single choice. An unstreamed reply is the blocks that its stream would leave."""

    stream_type = EVENT_STREAM

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.finish: Finish | None = None

    @abstractmethod
    def opened(self, block: Block) -> bytes: ...

    @abstractmethod
    def grown(self, block: Block, piece: str) -> bytes: ...

    @abstractmethod
    def closed(self, block: Block) -> bytes: ...

    def slice(self, events: list[Event]) -> bytes:
        return b"".join(map(self._encode, events))

    def _encode(self, event: Event) -> bytes:
        match event:
            case Reasoning(_, text) | Text(_, text):
                return self._write(text, reasoning=isinstance(event, Reasoning))
            case ToolCallEvent(_, _, call):
                block = Block(len(self.blocks), call=call)
                return self._open(block) + self._grow(arguments_text(call))
            case Finish(_, reason):
                self.finish = event
                # Apps index the first block without looking, so silence is an empty text.
                silence = b"" if self.blocks else self._open(Block(0))
                return silence + self._close(cut_short=reason == "length")

    def _write(self, text: str, *, reasoning: bool) -> bytes:
        if self.blocks and not self.blocks[-1].call and self.blocks[-1].reasoning == reasoning:
            return self._grow(text)
        return self._open(Block(len(self.blocks), reasoning)) + self._grow(text)

    def _open(self, block: Block) -> bytes:
        ending = self._close(cut_short=False) if self.blocks else b""
        self.blocks.append(block)
        return ending + self.opened(block)

    def _grow(self, piece: str) -> bytes:
        self.blocks[-1].pieces.append(piece)
        return self.grown(self.blocks[-1], piece)

    def _close(self, *, cut_short: bool) -> bytes:
        block = self.blocks[-1]
        block.complete = block.call is not None or not cut_short
        return self.closed(block)
