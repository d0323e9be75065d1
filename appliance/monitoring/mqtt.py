"""The connection to the owner's broker. Imported only once there is one."""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

import aiomqtt
import msgspec

from appliance.core.errors import RocklingError
from appliance.core.http_client import trusted_authorities
from appliance.monitoring.device import STATE_SECONDS, Device
from appliance.settings.monitoring import Broker

# The library would report each failed try, and each packet that a dying connection loses.
_SILENT = logging.Logger("mqtt", logging.CRITICAL)
# A broker sends the will after half as long again without a word.
_KEEPALIVE_SECONDS = 20
_TIMEOUT_SECONDS = 5
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 2, 60


@dataclass(eq=False)
class Link:
    _broker: Broker
    _device: Device
    _read_state: Callable[[], Awaitable[object]]
    # Hears of each try: why it failed, or None.
    _on_outcome: Callable[[str | None], None]
    _is_wanted: bool = True
    _removes_device: bool = False
    _pause: int = _FIRST_PAUSE_SECONDS

    async def run(self) -> None:
        """Until `end`. A cancel is for the daemon's end alone: connecting cannot be broken off."""
        while self._is_wanted:
            try:
                await self._connect()
            except (aiomqtt.MqttError, RocklingError) as error:
                self._on_outcome(_in_plain_words(error))
            until = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
            while self._is_wanted and time.monotonic() < until:  # noqa: ASYNC110
                await asyncio.sleep(0.5)

    def end(self, *, removes_device: bool) -> None:
        self._is_wanted, self._removes_device = False, removes_device

    async def _connect(self) -> None:
        broker, availability = self._broker, self._device.availability_topic
        async with aiomqtt.Client(
            broker.host,
            broker.port,
            username=broker.user,
            password=broker.password,
            identifier=self._device.id,
            will=aiomqtt.Will(availability, "offline", qos=1, retain=True),
            tls_context=await asyncio.to_thread(trusted_authorities) if broker.is_secure else None,
            keepalive=_KEEPALIVE_SECONDS,
            timeout=_TIMEOUT_SECONDS,
            max_queued_incoming_messages=8,
            logger=_SILENT,
        ) as client:
            try:
                await self._report(client)
            finally:  # After a proper goodbye the broker drops the will.
                with suppress(aiomqtt.MqttError):
                    await client.publish(availability, "offline", qos=1, retain=True)
            if self._removes_device:
                for topic in (self._discovery_topic, availability):
                    await client.publish(topic, b"", qos=1, retain=True)

    async def _report(self, client: aiomqtt.Client) -> None:
        await client.subscribe(f"{self._broker.prefix}/status")
        await self._announce(client)
        self._on_outcome(None)
        due = time.monotonic() + 1  # Home Assistant has to make the sensors first.
        while self._is_wanted:
            if await _has_been_born(client):
                await self._announce(client)
                due = time.monotonic() + 1
            elif time.monotonic() >= due:
                due, self._pause = time.monotonic() + STATE_SECONDS, _FIRST_PAUSE_SECONDS
                with suppress(TimeoutError):  # A disk that does not answer holds up one reading.
                    state = await asyncio.wait_for(self._read_state(), _TIMEOUT_SECONDS)
                    await client.publish(self._device.state_topic, msgspec.json.encode(state))

    async def _announce(self, client: aiomqtt.Client) -> None:
        discovery = msgspec.json.encode(self._device.discovery())
        await client.publish(self._discovery_topic, discovery, qos=1, retain=True)
        await client.publish(self._device.availability_topic, "online", qos=1, retain=True)

    @property
    def _discovery_topic(self) -> str:
        return f"{self._broker.prefix}/device/{self._device.id}/config"


def _in_plain_words(error: Exception) -> str:
    words = re.sub(r"^\[.*?\] |\.$", "", str(error))
    return words if words and not words.startswith("Disconnected") else "It broke off"


async def _has_been_born(client: aiomqtt.Client) -> bool:
    """Whether Home Assistant says within a second that it has started."""
    with suppress(TimeoutError):
        return (await asyncio.wait_for(anext(client.messages), 1)).payload == b"online"
    return False
