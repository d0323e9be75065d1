"""Telling systemd how the daemon is doing, as sd_notify(3) describes."""

import asyncio
import logging
import os
import socket

log = logging.getLogger(__name__)

# Two in a row may then come late.
_PINGS_PER_PERIOD = 3


class Systemd:
    """Does nothing unless systemd has asked for news."""

    def __init__(self) -> None:
        # Taken out of the environment, so that no child can speak for the daemon.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        period = os.environ.pop("WATCHDOG_USEC", "")
        watched = os.environ.pop("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        self._period = int(period) / 1e6 if watched and period.isdecimal() else 0

    def ready(self) -> None:
        self._send("READY=1")
        if self._period:
            self._ping_watchdog()

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def _ping_watchdog(self) -> None:
        """Runs on the event loop and nowhere else, so that a blocked loop falls silent."""
        self._send("WATCHDOG=1")
        asyncio.get_running_loop().call_later(self._period / _PINGS_PER_PERIOD, self._ping_watchdog)

    def _send(self, state: str) -> None:
        if not self._address:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
                connection.settimeout(1)  # At boot, systemd's queue can be full for a moment.
                connection.sendto(state.encode(), self._address)
        except OSError as error:
            log.warning("Cannot send %s to systemd: %s", state, error)
