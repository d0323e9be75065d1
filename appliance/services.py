"""What every front end works with, and how it is put together."""

import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from appliance.access.callers import Access
from appliance.access.keys import SAVE_USE_SECONDS
from appliance.access.token import read_or_make_token
from appliance.board.clocks import Clocks
from appliance.board.history import SAMPLE_SECONDS, History
from appliance.board.memory import memory
from appliance.board.readings import Sensors
from appliance.board.soc import soc
from appliance.chat.renderer.client import Renderer
from appliance.core.home import Home
from appliance.core.periodic import PeriodicTask, repeating, scheduled
from appliance.core.recent_log import RecentLog
from appliance.core.units import MB
from appliance.engines.registry import runnable_formats
from appliance.engines.tasks import GENERATE
from appliance.mdns import Announcer
from appliance.models.downloads.manager import Downloads
from appliance.models.library import Library
from appliance.models.ollama.blobs import Blobs
from appliance.models.sources.file_list import Machine
from appliance.models.watcher import FolderWatcher
from appliance.monitoring.monitor import LOOK_SECONDS, Monitor
from appliance.serving.generate import Learners
from appliance.serving.inference import Inference
from appliance.serving.known_house import KnownHouse
from appliance.serving.preload import Preloader
from appliance.serving.prompt_cache import CacheManager
from appliance.serving.recorder import Recorder
from appliance.serving.speeds import SAVE_SECONDS, Speeds
from appliance.serving.tracker import RequestTracker
from appliance.serving.trials import Trials
from appliance.status.activity import Activity
from appliance.status.npu_watch import NpuWatch
from appliance.status.snapshot import Status
from appliance.store.config import Configuration
from appliance.store.database import Database
from appliance.workers.manager import WorkerManager

_SYSTEM_MEMORY = 500 * MB


@dataclass(frozen=True)
class Services:
    home: Home
    # The host and port of the daemon's socket.
    listening: tuple[str, int]
    access: Access
    config: Configuration
    library: Library
    downloads: Downloads
    blobs: Blobs
    workers: WorkerManager
    cache: CacheManager
    renderer: Renderer
    inference: Inference
    tracker: RequestTracker
    activity: Activity
    recorder: Recorder
    trials: Trials
    status: Status
    monitor: Monitor
    log: RecentLog
    history: History
    machine: Callable[[], Machine]
    house: KnownHouse
    preloader: Preloader
    announcer: Announcer


@asynccontextmanager
async def open_services(
    home: Home, database: Database, listener: socket.socket, recent_log: RecentLog
) -> AsyncIterator[Services]:
    async with AsyncExitStack() as stack:
        config = Configuration(database)
        await config.load()

        access = Access(database, config, read_or_make_token(home.token))
        await access.load()
        stack.push_async_callback(access.clock.save)
        stack.push_async_callback(access.keys.save_use)

        tracker, recorder = RequestTracker(), Recorder()
        activity = Activity(home.root / "activity", recorder)
        stack.push_async_callback(activity.save)
        tracker.on_end.append(activity.add)

        clocks = Clocks(
            home.root / "governors.json",
            wanted=lambda: config.current.raise_clocks,
            busy=lambda: tracker.busy,
        )
        stack.push_async_callback(clocks.close)
        tracker.on_work = clocks.work_begins

        sensors = Sensors(home.models)
        history = History(sensors, home.root / "history.json")
        stack.callback(history.save)

        def machine() -> Machine:
            usable = memory().total - _SYSTEM_MEMORY
            limit = config.current.memory_limit_mb * MB or usable
            return Machine(soc(), min(usable, limit), runnable_formats())

        library = Library(database, home)
        workers = WorkerManager(library, config)
        stack.push_async_callback(workers.close)
        cache = CacheManager(home.cache, config, library, workers)
        stack.push_async_callback(cache.save)
        renderer = Renderer()
        stack.push_async_callback(renderer.close)
        house = KnownHouse(home.root / "house")
        stack.push_async_callback(house.save)
        inference = Inference(library, workers, config, recorder, renderer, Learners(cache, house))
        preloader = Preloader(home.root / "loaded", library, workers, inference, cache, tracker)
        await library.load()
        stack.push_async_callback(preloader.close)
        is_loading = preloader.start()
        await cache.resume_clock()

        speeds = Speeds(home.root / "speeds.json", lambda: library.models)
        stack.push_async_callback(speeds.save)
        tracker.on_undisturbed = speeds.add

        trials = Trials(library, inference, tracker)
        stack.push_async_callback(trials.close)

        downloads = Downloads(database, library, machine)
        stack.push_async_callback(downloads.close)
        await downloads.start()
        blobs = Blobs(library)
        if is_loading:
            await renderer.wake()

        async def keep_renderer() -> None:
            files = (it.plan.file for it in workers.loaded())
            await renderer.keep(any(it.task is GENERATE and not it.remote for it in files))

        npu = NpuWatch(library, workers, tracker)
        status = Status(home, config, library, workers, tracker, cache, speeds, sensors, npu)
        monitor = Monitor(home.root / "alerts.json", database.identity, config, status)
        stack.push_async_callback(monitor.close)
        announcer = Announcer(listener, lambda: config.current)
        stack.push_async_callback(announcer.close)
        upkeep = repeating(
            PeriodicTask(announcer.follow, 2),
            PeriodicTask(database.catch_up, 5),
            PeriodicTask(access.clock.tend, 2),
            PeriodicTask(workers.tend, 1),
            PeriodicTask(workers.probe_outages, 3),
            PeriodicTask(npu.look, 1),
            PeriodicTask(monitor.look, LOOK_SECONDS),
            PeriodicTask(monitor.follow_broker, 1),
            PeriodicTask(preloader.tend, 1),
            PeriodicTask(preloader.save, 2),
            PeriodicTask(cache.tend, 2),
            PeriodicTask(FolderWatcher(library).look, 2),
            PeriodicTask(blobs.sweep, 600),
            PeriodicTask(keep_renderer, 2),
            PeriodicTask(access.keys.save_use, SAVE_USE_SECONDS),
            PeriodicTask(speeds.save, SAVE_SECONDS),
            PeriodicTask(activity.save_if_due, 1),
            PeriodicTask(house.save, SAVE_SECONDS),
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
            blobs=blobs,
            workers=workers,
            cache=cache,
            renderer=renderer,
            inference=inference,
            tracker=tracker,
            activity=activity,
            recorder=recorder,
            trials=trials,
            status=status,
            monitor=monitor,
            log=recent_log,
            history=history,
            machine=machine,
            house=house,
            preloader=preloader,
            announcer=announcer,
        )
