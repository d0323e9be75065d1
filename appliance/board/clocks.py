"""Full speed while there is work. The stock memory governor alone halves the NPU's."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from appliance.board import thermal
from appliance.board.boot import boot_id
from appliance.board.governors import ClockDomain, domains
from appliance.board.soc import soc
from appliance.core.state_file import read_json, write_json

log = logging.getLogger(__name__)

# A conversation comes in bursts, and each change of the memory clock stalls the whole board.
_LINGER_SECONDS = 3
_POLL_SECONDS = 1
_COOLED_MARGIN = 15


class Clocks:
    """One task makes every change, so a raise and a restore never cross."""

    def __init__(
        self, journal: Path, *, wanted: Callable[[], bool], busy: Callable[[], bool]
    ) -> None:
        self._switch = GovernorSwitch(journal)
        self._wanted = wanted
        self._busy = busy
        self._wake = asyncio.Event()
        self._closing = False
        self._task = asyncio.create_task(self._run()) if soc() else None

    def work_begins(self) -> None:
        self._wake.set()

    async def close(self) -> None:
        self._closing = True
        self._wake.set()
        if self._task:
            await self._task

    async def _run(self) -> None:
        await asyncio.to_thread(self._switch.recover)
        try:
            while not self._closing:
                await self._wake.wait()
                await self._hold_while_busy()
                await asyncio.to_thread(self._switch.restore)
        finally:
            await asyncio.to_thread(self._switch.close)

    async def _hold_while_busy(self) -> None:
        last_work = time.monotonic()
        while not self._closing and time.monotonic() - last_work < _LINGER_SECONDS:
            await asyncio.to_thread(self._switch.hold if self._wanted() else self._switch.restore)
            await asyncio.sleep(_POLL_SECONDS)
            if self._wake.is_set() or self._busy():
                self._wake.clear()
                last_work = time.monotonic()


class _Journal(msgspec.Struct):
    # A reboot resets the governors, and makes the journal void.
    boot: str | None
    # By domain, its governor or its floor.
    governors: dict[str, str]


class GovernorSwitch:
    """Raises clocks, having first written down what they were. Its methods block."""

    def __init__(self, journal: Path) -> None:
        self._journal = journal
        self._written: _Journal | None = None
        self._originals: dict[str, str] | None = None  # None unless the clocks are raised.
        self._hot = False
        self._warned: set[str] = set()

    def hold(self) -> None:
        """Keep the clocks up, unless the board is too hot for that."""
        margin = _COOLED_MARGIN if self._hot else thermal.HOT_MARGIN
        hot = [zone for zone in thermal.zones() if zone.headroom <= margin]
        if hot and not self._hot:
            log.warning("%s is at %.0f °C, so the clocks stay down until it cools", *hot[0][:2])
        self._hot = bool(hot)
        if hot:
            self.restore()
        elif self._originals is None:
            self._raise()

    def restore(self) -> None:
        originals, self._originals = self._originals or {}, None
        for domain in domains():
            # Any other setting is a choice that the owner has made meanwhile.
            if (was := originals.get(domain.name)) and domain.is_raised_from(was):
                self._apply(domain, was)

    def recover(self) -> None:
        """Undo what a daemon that was killed has left."""
        journal = read_json(self._journal, _Journal)
        if journal and journal.boot == boot_id():
            self._originals = journal.governors
        self.close()

    def close(self) -> None:
        self.restore()
        self._written = None
        with suppress(OSError):
            self._journal.unlink()

    def _raise(self) -> None:
        originals = {
            domain: setting
            for domain in domains()
            if (setting := domain.setting)
            and not domain.fixed
            and domain.offers_fastest
            and domain.writable
        }
        journal = _Journal(boot_id(), {domain.name: was for domain, was in originals.items()})
        # The journal outlasts a restore, so a disk sees one write and not one for each request.
        if journal != self._written:
            try:
                write_json(self._journal, journal)
            except OSError as error:
                self._warn_once(f"The clocks stay down, because {self._journal}: {error.strerror}")
                return
            self._written = journal
        self._originals = journal.governors
        for domain in originals:
            self._apply(domain, domain.fastest_setting)

    def _apply(self, domain: ClockDomain, setting: str) -> None:
        try:
            domain.apply(setting)
        except OSError as error:
            self._warn_once(f"Cannot set the {domain.name} clock: {error.strerror}")

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)
