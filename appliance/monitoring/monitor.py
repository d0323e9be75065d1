"""Keeps the broker and the receiver of alerts informed. With neither set, it does nothing."""

import asyncio
import importlib
import logging
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from appliance.board.findings import Finding
from appliance.core.errors import InvalidRequestError, RemoteError
from appliance.monitoring import device
from appliance.monitoring.alerts import Alerts, post
from appliance.settings.monitoring import parse_broker, parse_receiver
from appliance.status.snapshot import Status
from appliance.store.config import Configuration

if TYPE_CHECKING:
    from appliance.monitoring.mqtt import Link

log = logging.getLogger(__name__)

LOOK_SECONDS = 5
_SECONDS_BETWEEN_TRIES = 60
_SECONDS_FOR_THE_CHECKS = 60
_SECONDS_TO_SAY_GOODBYE = 2
_CHECKS_HANG = Finding(
    "checks", "failure", "The health checks do not finish.", "Check that the disks answer."
)


class Monitor:
    def __init__(self, file: Path, identity: int, config: Configuration, status: Status) -> None:
        self._id = f"rockling_{identity:08x}"
        self._config = config
        self._status = status
        self._alerts = Alerts(file)
        self._checking: asyncio.Task[list[Finding]] | None = None
        self._health: list[Finding] = []
        # How each of the two has last fared, by the address that it was then given.
        self._of_broker: dict[str, Finding] = {}
        self._of_receiver: dict[str, Finding] = {}
        self._failed_at = 0.0
        self._link: tuple[tuple[str, str], Link, asyncio.Task[None]] | None = None

    def findings(self) -> list[Finding]:
        """Of the broker and the receiver themselves."""
        config = self._config.current
        both = self._of_broker.get(config.mqtt_url), self._of_receiver.get(config.alert_url)
        return [*filter(None, both)]

    async def look(self) -> None:
        """Run the health checks, and post what has changed."""
        if not (self._config.current.mqtt_url or self._config.current.alert_url):
            self._health = []
            return
        await self._check()
        url = self._config.current.alert_url
        has_failed = url in self._of_receiver and self._of_receiver[url].level != "ok"
        if not url or (has_failed and time.monotonic() < self._failed_at + _SECONDS_BETWEEN_TRIES):
            return
        findings = [*self._health, *(it for it in self.findings() if it.check != "alerts")]
        try:
            await self._alerts.tell(parse_receiver(url), self._name, findings)
        except RemoteError as error:
            self._note_receiver(url, error)
        else:
            self._note_receiver(url, None)

    async def send_test(self) -> None:
        if not (url := self._config.current.alert_url):
            raise InvalidRequestError("Alerts have nowhere to go. Set `alert_url` first.")
        finding = Finding("test", "ok", "Alerts arrive here.")
        try:
            await post(parse_receiver(url), f"{self._name}: test", finding)
        except RemoteError as error:
            raise RemoteError(f"{error.message} Check `alert_url`.") from None
        self._note_receiver(url, None)

    async def follow_broker(self) -> None:
        """One link at a time, or an old one's goodbye could come after the new one's greeting."""
        url, name = wanted = self._config.current.mqtt_url, self._name
        if self._link:
            made_for, link, task = self._link
            if made_for != wanted:
                link.end(removes_device=not url)
            if task.done():
                self._link = None
                task.result()
        if url and not self._link:
            await asyncio.to_thread(importlib.import_module, "appliance.monitoring.mqtt")
            from appliance.monitoring.mqtt import Link

            itself = device.Device(self._id, name, (await self._status.board()).board.name)
            link = Link(parse_broker(url), itself, self._state, partial(self._note_broker, url))
            self._link = wanted, link, asyncio.create_task(link.run())

    async def close(self) -> None:
        if self._link:
            _, link, task = self._link
            link.end(removes_device=False)  # A failed goodbye would take the cancel's place.
            task.cancel()
            await asyncio.wait([task], timeout=_SECONDS_TO_SAY_GOODBYE)

    @property
    def _name(self) -> str:
        return self._config.current.mdns_name.removesuffix(".local").capitalize()

    async def _check(self) -> None:
        """Checks that hang hold a thread, so they are waited for and not started again."""
        checking = self._checking = self._checking or asyncio.create_task(self._status.findings())
        await asyncio.wait([checking], timeout=_SECONDS_FOR_THE_CHECKS)
        if checking.done():
            self._checking = None
            self._health = checking.result()
        elif _CHECKS_HANG not in self._health:
            self._health.append(_CHECKS_HANG)

    async def _state(self) -> object:
        findings = self._health and [*self._health, *self.findings()]
        return device.state(await self._status.board(), self._status.loaded(), findings)

    def _note_broker(self, url: str, fault: str | None) -> None:
        finding = Finding("mqtt", "ok", "Rockling is connected to the MQTT broker.")
        if fault:
            message = f"There is no connection to the MQTT broker. {fault[0].upper()}{fault[1:]}."
            remedy = "Check that it runs, and the host, port, user and password in `mqtt_url`."
            finding = Finding("mqtt", "warning", message, remedy)
        self._of_broker = {url: _logged(finding, self._of_broker.get(url))}

    def _note_receiver(self, url: str, error: RemoteError | None) -> None:
        finding = Finding("alerts", "ok", "No alert is waiting to be posted.")
        if error:
            remedy = "Check that it runs, and `alert_url`. Rockling tries again every minute."
            finding = Finding("alerts", "warning", error.message, remedy)
            self._failed_at = time.monotonic()
        self._of_receiver = {url: _logged(finding, self._of_receiver.get(url))}


def _logged(finding: Finding, before: Finding | None) -> Finding:
    if finding != before:
        log.log(logging.INFO if finding.level == "ok" else logging.WARNING, "%s", finding.message)
    return finding
