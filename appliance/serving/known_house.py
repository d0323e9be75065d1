"""What Home Assistant's last command has shown, which helps with hearing the next one."""

import asyncio
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from appliance.core.state_file import read_sealed, write_sealed
from appliance.home_assistant.house import House

# Whisper's prompt has no room for more, even of the shortest.
_MOST_NAMES = 100


class _Seen(Struct, frozen=True):
    names: tuple[str, ...] = ()
    model: str = ""


class KnownHouse:
    """It outlasts a restart, since commands that Home Assistant knows itself bring no prompt."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._seen = self._saved = read_sealed(file, _Seen) or _Seen()

    @property
    def names(self) -> tuple[str, ...]:
        """Of rooms and devices, the likeliest to be said first."""
        return self._seen.names

    @property
    def model(self) -> str:
        """The one that answers its commands, or empty."""
        return self._seen.model

    def learn(self, house: House, model: str) -> None:
        self._seen = _Seen(house.spoken_names[:_MOST_NAMES], model)

    async def save(self) -> None:
        if (seen := self._seen) != self._saved:
            self._saved = seen
            with suppress(OSError):
                await asyncio.to_thread(write_sealed, self._file, seen)
