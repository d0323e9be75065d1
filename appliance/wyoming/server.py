"""Listening for Wyoming's clients, once there is a speech model. They have no way to show a key."""

import asyncio
import logging
import secrets
import socket
import traceback
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from wyoming.error import Error

from appliance.access.addresses import Address, is_at_home, parse_address, within
from appliance.core.errors import (
    BusyError,
    ForbiddenError,
    RequestCancelledError,
    RequestTimeoutError,
    RocklingError,
)
from appliance.core.periodic import PeriodicTask, repeating
from appliance.services import Services
from appliance.serving.tracker import RequestStats
from appliance.settings.appliance import Config
from appliance.wyoming.connection import Connection
from appliance.wyoming.session import Session

log = logging.getLogger(__name__)

_MOST_CONNECTIONS, _MOST_FROM_ONE = 64, 16
_SECONDS_FOR_LAST_WORDS = 2


@asynccontextmanager
async def serving_wyoming(services: Services) -> AsyncIterator[None]:
    server = _Server(services)
    try:
        async with repeating(PeriodicTask(server.follow, 1)):
            yield
    finally:
        await server.close()


def check_client(address: Address | None, config: Config) -> None:
    if not is_at_home(address):
        raise ForbiddenError("Wyoming has no keys, so Rockling answers only the home network.")
    if config.require_keys and not within(address, config.wyoming_clients):
        raise ForbiddenError(
            f"The owner requires keys, and Wyoming has none. To let {address} in, add it to the "
            "setting wyoming_clients."
        )


class _Server:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._listener: asyncio.Server | None = None
        # The port that it has, or cannot have.
        self._port = 0
        self._sessions: dict[asyncio.Task[None], Address | None] = {}
        self._last_refusal = ""

    async def follow(self) -> None:
        """Keep up with the setting and the library. A port that is taken is tried again."""
        services = self._services
        has_speech = any(model.role != "chat" for model in services.library.models.values())
        port = services.config.current.wyoming_port if has_speech else 0
        is_new, self._port = port != self._port, port
        if is_new:
            self._stop_listening()
        if not port or self._listener:
            return
        host = services.listening[0]
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            bound = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
        except OSError as error:
            if is_new:
                log.warning(
                    "Wyoming cannot have port %d: %s. Stop what has it, or choose another: "
                    "rockling config wyoming_port=N",
                    *(port, error.strerror),
                )
            return
        self._listener = await asyncio.start_server(self._accept, sock=bound)
        services.announcer.wyoming_port = port
        log.info("Wyoming answers on port %d", port)

    async def close(self) -> None:
        self._stop_listening()
        for task in self._sessions:
            task.cancel()
        await asyncio.gather(*self._sessions, return_exceptions=True)

    def _stop_listening(self) -> None:
        if self._listener:
            self._listener.close()
        self._listener, self._services.announcer.wyoming_port = None, 0

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._sessions) >= _MOST_CONNECTIONS or not writer.get_extra_info("peername"):
            writer.transport.abort()
            return
        address = parse_address(writer.get_extra_info("peername")[0])
        task = asyncio.create_task(self._attend(reader, writer, address))
        self._sessions[task] = address
        task.add_done_callback(self._sessions.pop)

    async def _attend(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, address: Address | None
    ) -> None:
        connection = Connection(reader, writer, self._services.config)
        try:
            error = await self._serve(connection, address)
            with suppress(RocklingError, OSError):
                async with asyncio.timeout(_SECONDS_FOR_LAST_WORDS):
                    await connection.send(Error(error.message, error.code))
                    writer.write_eof()
                    while await reader.read(2**16):  # Or a reset could overtake the message.
                        pass
                    writer.close()
                    await writer.wait_closed()  # Until the last of an answer has left.
        finally:
            writer.transport.abort()

    async def _serve(self, connection: Connection, address: Address | None) -> RocklingError:
        """Returns what has ended it."""
        config = self._services.config.current
        try:
            self._admit(address)
            async with asyncio.timeout(config.wyoming_seconds):
                await Session(self._services, connection, str(address)).serve()
        except TimeoutError:
            error: RocklingError = RequestTimeoutError(
                f"This connection has lasted {config.wyoming_seconds} s. Open one for each "
                "request, or raise the limit: rockling config wyoming_seconds=N"
            )
        except RocklingError as raised:
            error = raised
        except Exception as bug:  # Without its own text, which could quote what was said.
            frames = "".join(traceback.format_tb(bug.__traceback__))
            log.error("Wyoming met a bug: %s\n%s", type(bug).__name__, frames)
            error = RocklingError("Rockling met a bug. Please report its log.")
        self._report(address, error)
        return error

    def _admit(self, address: Address | None) -> None:
        try:
            check_client(address, self._services.config.current)
            if Counter(self._sessions.values())[address] > _MOST_FROM_ONE:
                raise BusyError(f"This client has {_MOST_FROM_ONE} connections. Close one.")
        except RocklingError as error:
            stats = RequestStats(secrets.token_hex(12), "wyoming", str(address), "Wyoming")
            self._services.activity.add_turned_away(stats, error)
            raise

    def _report(self, address: Address | None, error: RocklingError) -> None:
        """Home Assistant shows no reason, and comes again every 30 s."""
        refusal = f"Wyoming refused {address}: {error.message}"
        if not isinstance(error, RequestCancelledError) and refusal != self._last_refusal:
            self._last_refusal = refusal
            log.warning("%s", refusal)
