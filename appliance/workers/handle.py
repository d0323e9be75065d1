"""The daemon's side of one worker process: it starts it, routes its outputs and watches it."""

import asyncio
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from appliance.core.children import Child, ChildGoneError, running_child
from appliance.core.errors import RocklingError, UnreachableError, WorkerDiedError
from appliance.engines import protocol
from appliance.engines.priority import JobRank, work_left
from appliance.engines.registry import spec_of
from appliance.workers.departure import Departure
from appliance.workers.plans import Plan
from appliance.workers.preemption import Lane, Preemption

_MODULE = "appliance.engines.worker"
# For writing the prompt cache. A request may be waiting for the memory.
_SECONDS_TO_QUIT = 15
_CRASH_ADVICE = (
    "The next request starts a new one; if this happens again, lower the model's `context` or "
    "use another build."
)

Messages = list[protocol.EngineOutput | protocol.Loaded | protocol.Closed | protocol.Workload]


@dataclass(eq=False)
class Jobs:
    """One request's jobs in a worker, and their outputs in order."""

    ids: list[int]
    _child: Child[Messages]
    cancel: Callable[[int], None]
    accepted: bool = False
    # Of all the worker's jobs, as it last said.
    workload: protocol.Workload = field(default_factory=protocol.Workload)
    _outputs: list[protocol.EngineOutput] = field(default_factory=list)
    _death: RocklingError | None = None
    _arrived: asyncio.Event = field(default_factory=asyncio.Event)

    async def send(self, job: protocol.Job) -> None:
        """One at a time, or a busy worker's commands would pile up here, each with its images."""
        await self._child.drain()
        self._child.send(job)

    def unread(self, ids: list[int]) -> int | None:
        """How many tokens of their prompts these jobs have yet to read, while they write none."""
        left = [work for job, (_, work) in self.workload.jobs.items() if job in ids]
        return sum(max(0, round(work) - work_left(0, 0)) for work in left) if left else None

    def put(self, output: protocol.EngineOutput) -> None:
        self.accepted |= isinstance(output, protocol.Accepted)
        self._outputs.append(output)
        self._arrived.set()

    def end(self, death: RocklingError) -> None:
        self._death = death
        self._arrived.set()

    async def receive(self) -> list[protocol.EngineOutput]:
        """All that has arrived, so that a slow reader catches up in one go."""
        while not self._outputs:
            if self._death:
                raise self._death
            self._arrived.clear()
            await self._arrived.wait()
        outputs, self._outputs = self._outputs, []
        for output in outputs:
            if isinstance(output, protocol.Failed):
                raise output.failure.error()
        return outputs


class WorkerHandle:
    def __init__(self, plan: Plan, preemption: Preemption) -> None:
        self.plan = plan
        self.loaded = False
        self.launched = asyncio.Event()  # Set also if that has failed.
        self.gone = asyncio.Event()
        self.lane = Lane(plan.device, self._set_paused, plan.seconds_per_token)
        self.lane.speaks = plan.load.task == "speak"
        self._preemption = preemption
        self._child: Child[Messages] | None = None
        self._departure: Departure | None = None
        self._routes: dict[int, Jobs] = {}  # Only jobs that have not ended.
        self._ids = itertools.count(1)
        self._has_cache = False
        self._quitting = False
        self._last_heard = time.monotonic()
        self._death: RocklingError | None = None

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    def silence(self) -> float:
        """For how long it has owed an answer, or held the NPU, without a sign of life."""
        device_state = spec_of(self.plan.engine).device_state(self.pid) if self.pid else None
        if device_state == "waiting":
            self._last_heard = time.monotonic()
        is_awaited = not self.loaded or self._routes or device_state
        return time.monotonic() - self._last_heard if is_awaited else 0

    async def run(self, on_loaded: Callable[[], None], wanted_by: JobRank | None) -> RocklingError:
        """Returns why the process ended, once it is gone."""
        spec = spec_of(self.plan.engine)
        module = spec.module if spec.own_worker else _MODULE
        process = running_child(module, Messages, self.plan.model, huge_pages=spec.huge_pages)
        try:
            async with process as child:
                self._child = child
                self._departure = Departure(child, from_npu=self.lane.device == "npu")
                self.launched.set()
                try:
                    if self._death is None:
                        child.send(self.plan.load)
                        self.claim_npu(wanted_by)
                    while self._death is None or self._quitting:
                        self._route(await child.receive(), on_loaded)
                finally:
                    await self._departure.begin(by_force=True)
        except ChildGoneError as gone:
            self._die(str(gone), spec.rebuild_advice if gone.illegal_instruction else _CRASH_ADVICE)
        except RocklingError as error:
            self.kill(error)
        finally:
            self.launched.set()
            self.drop_claims()
        assert self._death
        return self._death

    @property
    def is_leaving(self) -> bool:
        return self._death is not None

    def claim_npu(self, wanted_by: JobRank | None) -> None:
        """Loading and leaving need the NPU to themselves, and rank as whoever waits for them."""
        if wanted_by and self._child and self.lane.device == "npu":
            tokens = wanted_by.work / self.plan.seconds_per_token
            self._preemption.hear(self.lane, protocol.Workload({0: (wanted_by.priority, tokens)}))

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
        if self._departure:
            self._departure.begin(by_force=True)

    def stop(self, reason: RocklingError) -> None:
        """Like `kill`, but it may save its prompt cache first."""
        if not self._has_cache:
            self.kill(reason)
        elif self._death is None:
            self._end_jobs(reason)
            self._quitting = True
            self.tell_cache(protocol.Close())
            asyncio.get_running_loop().call_later(_SECONDS_TO_QUIT, self.kill, reason)

    def tell_cache(
        self, command: protocol.CacheLimits | protocol.ClearCache | protocol.Close
    ) -> None:
        if self._child and self._has_cache:
            self._child.send(command)

    def drop_claims(self) -> None:
        """Until it next reports a workload, no other worker pauses for this one."""
        self._preemption.hear(self.lane, protocol.Workload())

    def open_jobs(self, count: int) -> Jobs:
        if self._death:
            raise self._death
        assert self._child
        if not self._routes:
            self._last_heard = time.monotonic()
        jobs = Jobs([next(self._ids) for _ in range(count)], self._child, self._cancel)
        self._routes |= dict.fromkeys(jobs.ids, jobs)
        return jobs

    def _claim(self, workload: protocol.Workload) -> None:
        if not self._death:
            self._preemption.hear(self.lane, workload)

    def _set_paused(self, paused: bool) -> None:
        assert self._child
        self._child.send(protocol.Pause(paused))

    def _end_jobs(self, reason: RocklingError) -> None:
        self._death = self._death or reason
        self.drop_claims()
        for jobs in self._routes.values():
            jobs.end(self._death)

    def _cancel(self, job: int) -> None:
        if self._routes.pop(job, None) and self._child:
            self._child.send(protocol.Cancel(job))

    def _route(self, outputs: Messages, on_loaded: Callable[[], None]) -> None:
        self._last_heard = time.monotonic()
        for output in outputs:
            if isinstance(output, protocol.Workload):
                self._claim(output)
                for waiting in self._routes.values():
                    waiting.workload = output
            elif isinstance(output, protocol.Loaded):
                self.loaded, self._has_cache = True, output.has_cache
                self.drop_claims()
                on_loaded()
            elif isinstance(output, protocol.Closed):
                assert self._departure
                self._departure.begin(by_force=False)
            elif not self.loaded and isinstance(output, protocol.Failed):
                error = output.failure.error()
                if advice := self.plan.file.load_advice:
                    error = type(error)(f"{error.message} {advice}", param=error.param)
                self.kill(error)
            elif jobs := self._routes.get(output.job):
                jobs.put(output)
                if isinstance(output, protocol.Sampled):
                    self.lane.writing.add(output.job)
                if isinstance(output, protocol.LastOutput):
                    del self._routes[output.job]
