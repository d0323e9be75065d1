"""The daemon's side of one worker process: it starts it, routes its reports and watches it."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from appliance.core.children import Child, ChildGoneError, running_child
from appliance.core.errors import RocklingError, UnreachableError, WorkerDiedError
from appliance.engines.priority import JobRank
from appliance.engines.protocol import (
    CacheLimits,
    Cancel,
    ClearCache,
    EngineOutput,
    Failed,
    Job,
    LastOutput,
    Loaded,
    Pause,
    Quit,
    Workload,
)
from appliance.engines.registry import spec_of
from appliance.workers.plans import Plan
from appliance.workers.preemption import Lane, Preemption

_MODULE = "appliance.engines.worker"
# For writing the prompt cache. A request may be waiting for the memory.
_SECONDS_TO_QUIT = 15
_CRASH_ADVICE = (
    "The next request starts a new one; if this happens again, lower the model's `context` or "
    "use another build."
)

News = list[EngineOutput | Loaded | Workload]


class Jobs:
    """One request's jobs in a worker, and their reports in order."""

    def __init__(self, ids: list[int], child: Child[News], cancel: Callable[[int], None]) -> None:
        self.ids = ids
        self._child = child
        self.cancel = cancel
        self._reports: list[EngineOutput] = []
        self._death: RocklingError | None = None
        self._news = asyncio.Event()

    async def send(self, job: Job) -> None:
        """One at a time, or a busy worker's orders would pile up here, each with its images."""
        await self._child.drain()
        self._child.send(job)

    def put(self, report: EngineOutput) -> None:
        self._reports.append(report)
        self._news.set()

    def end(self, death: RocklingError) -> None:
        self._death = death
        self._news.set()

    async def receive(self) -> list[EngineOutput]:
        """All that has arrived, so that a slow reader catches up in one go."""
        while not self._reports:
            if self._death:
                raise self._death
            self._news.clear()
            await self._news.wait()
        reports, self._reports = self._reports, []
        for report in reports:
            if isinstance(report, Failed):
                raise report.failure.error()
        return reports


class WorkerHandle:
    def __init__(self, plan: Plan, traffic: Preemption) -> None:
        self.plan = plan
        self.launched = asyncio.Event()  # Set also if that has failed.
        self._traffic = traffic
        self._lane = Lane(spec_of(plan.engine).device, self._set_paused)
        self._child: Child[News] | None = None
        self._routes: dict[int, Jobs] = {}  # Only jobs that have not ended.
        self._ids = itertools.count(1)
        self._loading = True
        self._remembers = False
        self._quitting = False
        self._last_heard = time.monotonic()
        self._death: RocklingError | None = None

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    @property
    def loaded(self) -> bool:
        return not self._loading

    def silence(self) -> float:
        """For how long it has owed an answer, or held the NPU, without a sign of life."""
        turn = spec_of(self.plan.engine).device_state(self.pid) if self.pid else None
        if turn == "waiting":
            self._last_heard = time.monotonic()
        return time.monotonic() - self._last_heard if self._loading or self._routes or turn else 0

    async def run(self, on_loaded: Callable[[], None], wanted_by: JobRank | None) -> RocklingError:
        """Returns why the process ended, once it is gone."""
        spec = spec_of(self.plan.engine)
        module = spec.module if spec.own_worker else _MODULE
        process = running_child(module, News, self.plan.model, huge_pages=spec.huge_pages)
        try:
            async with process as child:
                self._child = child
                child.send(self.plan.load)
                self.launched.set()
                if wanted_by and self._lane.device == "npu":  # Loading needs the NPU to itself.
                    load = Workload({0: (wanted_by.priority, wanted_by.work)})
                    self._traffic.hear(self._lane, load)
                while self._death is None or self._quitting:
                    self._route(await child.receive(), on_loaded)
        except ChildGoneError as gone:
            self._die(str(gone), spec.rebuild_advice if gone.illegal_instruction else _CRASH_ADVICE)
        except RocklingError as error:
            self.kill(error)
        finally:
            self.launched.set()
        assert self._death
        return self._death

    def give_up_waiting(self, seconds: int) -> None:
        silent = f"was silent for over {seconds} s (`stall_seconds`)"
        if remote := self.plan.load.remote:  # A new process would only wait as long again.
            self.kill(UnreachableError(f"The server at {remote.url} {silent}. Check its log."))
        else:
            self._die(f"{silent} and was killed")

    def _die(self, how: str, advice: str = _CRASH_ADVICE) -> None:
        self.kill(WorkerDiedError(f"The process that runs {self.plan.model} {how}. {advice}"))

    def kill(self, reason: RocklingError) -> None:
        self._end_jobs(reason)
        if self._child:
            self._child.kill()

    def stop(self, reason: RocklingError) -> None:
        """Like `kill`, but it may save its prompt cache first."""
        if not self._remembers:
            self.kill(reason)
        elif self._death is None:
            self._end_jobs(reason)
            self._quitting = True
            self.tell_cache(Quit())
            asyncio.get_running_loop().call_later(_SECONDS_TO_QUIT, self.kill, reason)

    def tell_cache(self, order: CacheLimits | ClearCache | Quit) -> None:
        if self._child and self._remembers:
            self._child.send(order)

    def drop_claims(self) -> None:
        """Until it next reports a workload, no other worker pauses for this one."""
        self._traffic.hear(self._lane, Workload())

    @contextmanager
    def jobs(self, count: int) -> Iterator[Jobs]:
        """Whatever is still running when the block ends is cancelled."""
        if self._death:
            raise self._death
        assert self._child
        if not self._routes:
            self._last_heard = time.monotonic()
        jobs = Jobs([next(self._ids) for _ in range(count)], self._child, self._cancel)
        self._routes |= dict.fromkeys(jobs.ids, jobs)
        try:
            yield jobs
        finally:
            for job in jobs.ids:
                self._cancel(job)

    def _set_paused(self, paused: bool) -> None:
        assert self._child
        self._child.send(Pause(paused))

    def _end_jobs(self, reason: RocklingError) -> None:
        self._death = self._death or reason
        self.drop_claims()
        for jobs in self._routes.values():
            jobs.end(self._death)

    def _cancel(self, job: int) -> None:
        if self._routes.pop(job, None) and self._child:
            self._child.send(Cancel(job))

    def _route(self, reports: News, on_loaded: Callable[[], None]) -> None:
        self._last_heard = time.monotonic()
        for report in reports:
            if isinstance(report, Workload):
                if not self._death:
                    self._traffic.hear(self._lane, report)
            elif isinstance(report, Loaded):
                self._loading, self._remembers = False, report.remembers
                self.drop_claims()
                on_loaded()
            elif self._loading and isinstance(report, Failed):
                error = report.failure.error()
                if advice := self.plan.file.load_advice:
                    error = type(error)(f"{error.message} {advice}", param=error.param)
                raise error
            elif jobs := self._routes.get(report.job):
                jobs.put(report)
                if isinstance(report, LastOutput):
                    del self._routes[report.job]
