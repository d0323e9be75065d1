"""The text of a request to speak, which a model may still be writing."""

import asyncio
from collections.abc import AsyncIterator

from msgspec import Struct
from wyoming.event import Event

from appliance.serving.sentences import Sentences
from appliance.wyoming.connection import Connection, data_of

# Longer than a model takes for a token, so it is likely to be waiting for a tool.
_PAUSE_SECONDS = 0.6


class _Text(Struct):
    text: str = ""


class Script:
    """It comes in passages. Between them the voice is let go: the writer may need its memory."""

    def __init__(self, connection: Connection, most_characters: int) -> None:
        self._connection = connection
        self._sentences = Sentences(most_characters)
        self._ready: list[str] = []
        self._is_paused = self._has_ended = False

    async def add(self, event: Event, *, last: bool) -> None:
        text, self._has_ended = data_of(event, _Text).text, last
        self._ready += await asyncio.to_thread(self._sentences.add, text, last=last)

    async def has_passage(self) -> bool:
        """Waits for the first sentence of one, or for the end."""
        while not (self._ready or self._has_ended):
            await self._follow()
        return bool(self._ready)

    async def passage(self) -> AsyncIterator[list[str]]:
        while True:
            ready, self._ready = self._ready, []
            yield ready
            if self._is_paused or self._has_ended:
                return
            await self._follow()

    async def _follow(self) -> None:
        if not (self._is_paused or await self._connection.has_news(within=_PAUSE_SECONDS)):
            self._is_paused = True
            self._ready += self._sentences.pause()
            return
        event, self._is_paused = await self._connection.receive(patiently=True), False
        # A stream also has a `synthesize` with the whole text again, for older servers.
        if event.type in ("synthesize-chunk", "synthesize-stop"):
            await self.add(event, last=event.type == "synthesize-stop")
