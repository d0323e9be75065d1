"""Announcing the appliance on the local network, so that it can be reached by name."""

import asyncio
import importlib
import ipaddress
import logging
import math
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import psutil

from appliance.settings.appliance import Config

if TYPE_CHECKING:
    from zeroconf.asyncio import AsyncZeroconf

log = logging.getLogger(__name__)

_SERVICE_TYPE = "_http._tcp.local."
_WYOMING_TYPE = "_wyoming._tcp.local."
_MAX_NAME_SUFFIX = 20
_PROBE_MILLISECONDS = 1500
# Bridges to this machine's own containers, whose addresses no other machine can reach.
_LOCAL = ("docker", "br-", "veth", "hassio", "virbr", "podman", "cni", "lxcbr", "lxdbr", "incusbr")
# VPNs that pass for Ethernet.
_TUNNELS = ("zt", "tap")
_SECONDS_BETWEEN_TRIES = 120


class _Announcement(NamedTuple):
    name: str
    addresses: tuple[str, ...]
    wyoming_port: int


class Announcer:
    def __init__(self, listener: socket.socket, config: Callable[[], Config]) -> None:
        host, self._port = listener.getsockname()[:2]
        self._host = ipaddress.ip_address(host)
        self._config = config
        # Set while Wyoming listens.
        self.wyoming_port = 0
        self._current: _Announcement | None = None
        self._next_try = math.inf
        self._zeroconf: AsyncZeroconf | None = None

    async def follow(self) -> None:
        """Keep up with the settings, and with addresses that come late or change."""
        wanted = self._wanted()
        if wanted == self._current and time.monotonic() < self._next_try:
            return
        await self.close()
        self._current, self._next_try = None, math.inf
        if wanted:
            await asyncio.to_thread(importlib.import_module, "zeroconf.asyncio")
            await self._announce(wanted)
            self._current = wanted  # Only now, so that an attempt that was cut short is repeated.

    async def close(self) -> None:
        zeroconf, self._zeroconf = self._zeroconf, None
        if zeroconf:
            await zeroconf.async_close()

    def _wanted(self) -> _Announcement | None:
        config = self._config()
        if self._host.is_loopback or not config.mdns:
            return None
        addresses = [a for a in _lan_ips() if self._host.is_unspecified or a == str(self._host)]
        name = config.mdns_name.removesuffix(".local")
        return _Announcement(name, tuple(addresses), self.wyoming_port) if addresses else None

    async def _announce(self, wanted: _Announcement) -> None:
        from zeroconf import Error
        from zeroconf.asyncio import AsyncZeroconf

        try:
            self._zeroconf = zeroconf = AsyncZeroconf(list(wanted.addresses))
            for number in range(1, _MAX_NAME_SUFFIX + 1):
                name = f"{wanted.name}-{number}" if number > 1 else wanted.name
                if await self._claim(zeroconf, name, wanted):
                    log.info("Announced by mDNS as http://%s.local:%d", name, self._port)
                    return
            reason = f"{wanted.name}.local is taken"
        except (OSError, Error) as error:
            reason = str(error) or type(error).__name__
            self._next_try = time.monotonic() + _SECONDS_BETWEEN_TRIES
        log.warning("Cannot announce by mDNS: %s. See the settings `mdns` and `mdns_name`.", reason)

    async def _claim(self, zeroconf: "AsyncZeroconf", name: str, wanted: _Announcement) -> bool:
        from zeroconf import AddressResolverIPv4, NonUniqueNameException, ServiceInfo  # type: ignore[attr-defined]

        # Registering looks only for another service of this name, and not for another host.
        host = AddressResolverIPv4(f"{name}.local.")
        await host.async_request(zeroconf.zeroconf, _PROBE_MILLISECONDS)
        if not set(host.parsed_addresses()) <= set(wanted.addresses):
            return False
        offers = {
            _SERVICE_TYPE: (self._port, {"path": "/admin"}),
            _WYOMING_TYPE: (wanted.wyoming_port, {}),
        }
        with suppress(NonUniqueNameException):
            for kind, (port, properties) in offers.items():
                service = ServiceInfo(
                    kind,
                    f"{name}.{kind}",
                    port,
                    properties=properties,
                    server=host.name,
                    parsed_addresses=list(wanted.addresses),
                )
                if port:
                    await (await zeroconf.async_register_service(service))
            return True
        return False


def _lan_ips() -> list[str]:
    """This machine's IPv4 addresses on the networks that it shares with others."""
    try:
        links, addresses = psutil.net_if_stats(), psutil.net_if_addrs()
    except OSError:  # An interface has just gone.
        return []
    return sorted(
        address.address
        for name, link in links.items()
        if {"running", "broadcast", "multicast"} <= set(link.flags.split(","))
        and not name.startswith(_LOCAL + _TUNNELS)
        for address in addresses.get(name, ())
        if address.family == socket.AF_INET
    )
