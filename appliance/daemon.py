"""Builds the parts, joins them, and serves until it is told to stop."""

import asyncio
import gc
import logging
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from datetime import UTC, datetime

import uvicorn
import uvloop
from apscheduler.schedulers.asyncio import AsyncIOScheduler

from appliance import __version__
from appliance.access.token import AdminToken
from appliance.api.app import create_app
from appliance.api.parts import Parts
from appliance.board.clocks import Clocks
from appliance.board.history import SAMPLE_SECONDS, History
from appliance.board.memory import memory
from appliance.board.readings import Sensors
from appliance.board.soc import soc
from appliance.chat.templates import Templates
from appliance.claims import claim
from appliance.engines.registry import runnable_formats
from appliance.errors import UnavailableError, storage_error
from appliance.home import Home, local_url
from appliance.models.downloads.manager import Downloads
from appliance.models.library import Library
from appliance.models.sources.offer import Machine
from appliance.models.watcher import FolderWatcher
from appliance.serving.activity import Activity
from appliance.serving.inference import Inference
from appliance.serving.pool import Pool
from appliance.serving.residency import Residency
from appliance.serving.retrieval import Retrieval
from appliance.store.config import Configuration
from appliance.store.database import Database
from appliance.units import MB

log = logging.getLogger(__name__)

_SECONDS_TO_FINISH_REPLIES = 5
_SYSTEM_MEMORY = 500 * MB


def run(home: Home, host: str, port: int) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # httpx would log signed URLs, and APScheduler each tick that a busy board delays.
    for name, level in (("httpx", "WARNING"), ("uvicorn", "WARNING"), ("apscheduler", "ERROR")):
        logging.getLogger(name).setLevel(level)
    try:
        with claim(home, host, port) as listener:
            uvloop.run(_serve(home, listener))
    except OSError as error:
        raise storage_error(error) from None


async def _serve(home: Home, listener: socket.socket) -> None:
    async with _parts(home) as parts:
        server = _Server(parts)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, server.stop)
        gc.freeze()  # The libraries' objects stay for good, so collections need not walk them.
        url = local_url(*listener.getsockname()[:2])
        log.info(
            "Rockling %s is listening at %s, with its state in %s", __version__, url, home.root
        )
        await server.serve([listener])
    log.info("Rockling has stopped")


@asynccontextmanager
async def _parts(home: Home) -> AsyncIterator[Parts]:
    async with AsyncExitStack() as stack:
        database = Database(home.database)
        stack.callback(database.close)
        config = Configuration(database)
        await config.load()

        activity = Activity()
        clocks = Clocks(
            home.root / "governors.json",
            wanted=lambda: config.current.raise_clocks,
            busy=lambda: bool(activity.records),
        )
        stack.push_async_callback(clocks.close)
        activity.on_work = clocks.work_begins

        sensors = Sensors(home.models)
        history = History(sensors, home.root / "history.json")
        stack.callback(history.save)

        def machine() -> Machine:
            usable = memory().total - _SYSTEM_MEMORY
            limit = config.current.memory_limit_mb * MB or usable
            return Machine(soc(), min(usable, limit), runnable_formats())

        library = Library(database, home.models)
        residency = Residency(library, Pool(config))
        stack.push_async_callback(residency.close)
        library.on_change = residency.follow_library
        await library.change()

        downloads = Downloads(database, library, machine)
        stack.push_async_callback(downloads.close)
        await downloads.start()

        templates = Templates()
        stack.push_async_callback(templates.close)
        chores = (
            (residency.tend, 1),
            (FolderWatcher(library).look, 2),
            (history.sample, SAMPLE_SECONDS),
            (templates.close_if_idle, 60),
        )
        await stack.enter_async_context(_periodically(*chores))

        yield Parts(
            home=home,
            token=AdminToken(home.token),
            config=config,
            library=library,
            downloads=downloads,
            residency=residency,
            inference=Inference(library, residency, templates, config),
            retrieval=Retrieval(library, residency, config),
            activity=activity,
            sensors=sensors,
            history=history,
            machine=machine,
        )


@asynccontextmanager
async def _periodically(*chores: tuple[Callable[[], Awaitable[None]], int]) -> AsyncIterator[None]:
    scheduler = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})
    for chore, seconds in chores:
        scheduler.add_job(chore, "interval", seconds=seconds, next_run_time=datetime.now(UTC))
    scheduler.start()
    try:
        yield
    finally:
        logging.getLogger("apscheduler").setLevel(logging.CRITICAL)  # It calls a cancel an error.
        scheduler.shutdown()
        await asyncio.sleep(0)


class _Server(uvicorn.Server):
    def __init__(self, parts: Parts) -> None:
        config = uvicorn.Config(
            create_app(parts),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,  # `access` decides whom to believe.
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH_REPLIES + 2,
        )
        super().__init__(config)
        self._activity = parts.activity

    def capture_signals(self) -> nullcontext[None]:  # type: ignore[override]
        """Uvicorn would raise the signal again, before the workers and the database are closed."""
        return nullcontext()

    def stop(self) -> None:
        """Replies get a moment to finish; a second signal ends them at once."""
        grace = 0 if self.should_exit else _SECONDS_TO_FINISH_REPLIES
        self.should_exit = True
        asyncio.get_running_loop().call_later(grace, self._interrupt_replies)

    def _interrupt_replies(self) -> None:
        error = UnavailableError("Rockling is shutting down. Try again shortly.", retry_after=5)
        for request_id in self._activity.records:
            self._activity.interrupt(request_id, error)
