"""The HTTP server, and how it stops."""

import asyncio
import logging
import socket
import time
from contextlib import nullcontext
from functools import partial
from typing import cast

import uvicorn

from appliance.api.app import create_app
from appliance.api.connections import Connection
from appliance.core.errors import UnavailableError
from appliance.core.systemd import Systemd
from appliance.services import Services

log = logging.getLogger(__name__)

_SECONDS_FOR_LAST_WORDS = 1


class Server(uvicorn.Server):
    def __init__(self, services: Services, systemd: Systemd) -> None:
        config = uvicorn.Config(
            create_app(services),
            http=cast(type[Connection], partial(Connection, services.config)),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,  # `access` decides whom to believe.
            server_header=False,
            timeout_keep_alive=75,
        )
        super().__init__(config)
        self._services = services
        self._systemd = systemd
        self._hurried = False

    def capture_signals(self) -> nullcontext[None]:  # type: ignore[override]
        """Uvicorn would raise the signal again, before the workers and the database are closed."""
        return nullcontext()

    def stop(self) -> None:
        """Replies get `stop_seconds` to finish; a second call ends them at once."""
        self._hurried = self.should_exit
        self.should_exit = True

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._systemd.ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Uvicorn stops listening, and waits for the connections that are in use."""
        self._systemd.stopping()
        ending = asyncio.create_task(self._end_connections())
        await super().shutdown(sockets)
        ending.cancel()

    async def _end_connections(self) -> None:
        await self._services.trials.close()  # It would go on asking.
        tracker, seconds = self._services.tracker, self._services.config.current.stop_seconds
        if tracker.active:
            log.info("Stopping. Requests under way have %d s to finish", seconds)
        deadline = time.monotonic() + seconds
        while tracker.active and not self._hurried and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.1)

        error = UnavailableError("Rockling is shutting down. Try again shortly.", retry_after=5)
        for request_id in tracker.active:
            tracker.interrupt(request_id, error, by="rockling")
        await asyncio.sleep(_SECONDS_FOR_LAST_WORDS)

        # What remains has no end of its own: an open panel, an upload, a client that does not read.
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await asyncio.sleep(_SECONDS_FOR_LAST_WORDS)
        self.force_exit = True
