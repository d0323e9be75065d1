"""Builds the parts, joins them, and serves until it is told to stop."""

import asyncio
import gc
import logging
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import uvloop

from appliance import __version__
from appliance.access.callers import Access
from appliance.access.keys import SAVE_USE_SECONDS
from appliance.access.token import AdminToken
from appliance.board.clocks import Clocks
from appliance.board.history import SAMPLE_SECONDS, History
from appliance.board.memory import memory
from appliance.board.readings import Sensors
from appliance.board.soc import soc
from appliance.chat.renderer.client import Renderer
from appliance.core.errors import RocklingError, storage_error
from appliance.core.home import Home, local_url
from appliance.core.instance_lock import lock_instance
from appliance.core.periodic import PeriodicTask, repeating, scheduled
from appliance.core.recent_log import RecentLog
from appliance.core.systemd import Systemd
from appliance.core.units import MB
from appliance.engines.registry import runnable_formats
from appliance.mdns import Announcer
from appliance.models.downloads.manager import Downloads
from appliance.models.library import Library
from appliance.models.sources.file_list import Machine
from appliance.models.watcher import FolderWatcher
from appliance.services import Services
from appliance.serving.inference import Inference
from appliance.serving.preload import Warming
from appliance.serving.prompt_cache import CacheManager
from appliance.serving.queries import Retrieval
from appliance.serving.resuming import Resuming
from appliance.serving.speeds import SAVE_SECONDS, Speeds
from appliance.serving.tracker import RequestTracker
from appliance.store.config import Configuration
from appliance.store.database import Database, open_database
from appliance.workers.manager import WorkerManager
from appliance.workers.pool import Pool

log = logging.getLogger(__name__)

_SYSTEM_MEMORY = 500 * MB


def run(home: Home, host: str, port: int) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # httpx would log signed URLs, and APScheduler each tick that a busy board delays.
    for name, level in (("httpx", "WARNING"), ("uvicorn", "WARNING"), ("apscheduler", "ERROR")):
        logging.getLogger(name).setLevel(level)
    try:
        with lock_instance(home, host, port) as listener:
            uvloop.run(_serve(home, listener))
    except OSError as error:
        raise storage_error(error) from None


async def _serve(home: Home, listener: socket.socket) -> None:
    logging.getLogger().addHandler(recent_log := RecentLog())
    systemd = Systemd()
    damage: list[RocklingError] = []
    async with (
        open_database(home.database) as database,
        _services(home, database, listener, recent_log) as services,
    ):
        await services.residency.pool.await_processes()
        from appliance.api.server import Server  # A third of the start, so models load meanwhile.

        server = Server(services, systemd)

        def stop_to_recover(error: RocklingError) -> None:
            damage.append(error)
            server.stop()

        database.on_damage = stop_to_recover
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, server.stop)
        gc.freeze()  # The libraries' objects stay for good, so collections need not walk them.
        gc.enable()
        url = local_url(*listener.getsockname()[:2])
        log.info(
            "Rockling %s is listening at %s, with its state in %s", __version__, url, home.root
        )
        await server.serve([listener])
    if damage:
        raise damage[0]
    log.info("Rockling has stopped")


@asynccontextmanager
async def _services(
    home: Home, database: Database, listener: socket.socket, recent_log: RecentLog
) -> AsyncIterator[Services]:
    async with AsyncExitStack() as stack:
        config = Configuration(database)
        await config.load()

        access = Access(database, config, AdminToken(home.token))
        await access.load()
        stack.push_async_callback(access.clock.save)
        stack.push_async_callback(access.keys.save_use)

        activity = RequestTracker()
        clocks = Clocks(
            home.root / "governors.json",
            wanted=lambda: config.current.raise_clocks,
            busy=lambda: activity.busy,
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

        library = Library(database, home)
        residency = WorkerManager(library, Pool(config))
        stack.push_async_callback(residency.close)
        caching = CacheManager(home.cache, config, library, residency)
        stack.push_async_callback(caching.save_preambles)
        library.on_change = residency.follow_library
        await library.load()
        resuming = Resuming(home.root / "loaded", library, residency)
        stack.push_async_callback(resuming.close)
        resumes = resuming.start()
        await caching.resume_clock()

        speeds = Speeds(home.root / "speeds.json", lambda: library.models)
        stack.push_async_callback(speeds.save)
        activity.on_undisturbed = speeds.add

        downloads = Downloads(database, library, machine)
        stack.push_async_callback(downloads.close)
        await downloads.start()

        renderer = Renderer()
        stack.push_async_callback(renderer.close)
        if resumes:
            await renderer.wake()
        inference = Inference(library, residency, renderer, config, caching)
        warming = Warming(caching, library, residency, inference, activity)
        stack.push_async_callback(warming.close)
        announcer = Announcer(listener, lambda: config.current)
        stack.push_async_callback(announcer.close)
        upkeep = repeating(
            PeriodicTask(announcer.follow, 2),
            PeriodicTask(database.catch_up, 5),
            PeriodicTask(access.clock.tend, 2),
            PeriodicTask(residency.tend, 1),
            PeriodicTask(resuming.save, 2),
            PeriodicTask(caching.tend, 2),
            PeriodicTask(warming.tend, 2),
            PeriodicTask(FolderWatcher(library).look, 2),
            PeriodicTask(renderer.close_if_idle, 60),
            PeriodicTask(access.keys.save_use, SAVE_USE_SECONDS),
            PeriodicTask(speeds.save, SAVE_SECONDS),
        )
        await stack.enter_async_context(upkeep)
        records = scheduled(
            PeriodicTask(database.back_up, 3600), PeriodicTask(history.sample, SAMPLE_SECONDS)
        )
        await stack.enter_async_context(records)

        yield Services(
            home=home,
            listening=listener.getsockname()[:2],
            access=access,
            config=config,
            library=library,
            downloads=downloads,
            residency=residency,
            caching=caching,
            inference=inference,
            retrieval=Retrieval(library, residency, config),
            activity=activity,
            speeds=speeds,
            log=recent_log,
            sensors=sensors,
            history=history,
            machine=machine,
        )
