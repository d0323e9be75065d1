"""Running a piece of work on a model's worker."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import TypeVar

from appliance.core.errors import UnreachableError, WorkerDiedError
from appliance.engines.priority import JobRank, work_left
from appliance.engines.protocol import Accepted, Job
from appliance.models.model import Model
from appliance.serving.loop_detection import addressed
from appliance.serving.tracker import RequestStats
from appliance.workers.handle import WorkerHandle
from appliance.workers.manager import WorkerManager
from appliance.workers.plans import Needs

Result = TypeVar("Result")
Answer = TypeVar("Answer", bound=Job)


class Errand:
    """One request's hold on a worker, which lasts until the `async with` block ends."""

    def __init__(
        self,
        residency: WorkerManager,
        model: Model,
        stats: RequestStats,
        keep_alive: float | None = None,
        unread: int = 0,
    ) -> None:
        """`unread` guesses at the tokens to be read, which ranks it until a worker knows better."""
        self.stack = AsyncExitStack()
        self._residency = residency
        self._model = model
        self._record = stats
        self._keep_alive = keep_alive
        self._standing = JobRank(stats.priority, work_left(unread, 0))
        self._worker: WorkerHandle | None = None

    async def __aenter__(self) -> "Errand":
        return self

    async def __aexit__(self, _kind: object, failure: object, _trace: object) -> None:
        if isinstance(failure, UnreachableError):
            self._residency.outages.begin(self._model.name, failure)
        elif self._worker and not failure:
            self._residency.outages.end(self._model.name)
            self._residency.pool.scheduler.backoff.succeeded(self._worker.plan)
        await self.stack.aclose()

    async def run(
        self,
        work: Callable[[WorkerHandle], Awaitable[Result]],
        seats: int = 1,
        needs: Needs = frozenset(),
    ) -> Result:
        """Lets go of any earlier worker. One that dies before it has accepted anything may have
        been dead already, so a new one takes over, once.
        """
        worker = await self._lease(seats, needs)
        try:
            return await work(worker)
        except WorkerDiedError:
            if self._record.usage.prompt_tokens:
                raise
        await self.stack.aclose()
        if worker in self._residency.pool.workers.values():
            await self._residency.pool.unload(self._model.name)
        return await work(await self._lease(seats, needs))

    async def _lease(self, seats: int, needs: Needs) -> WorkerHandle:
        await self.stack.aclose()
        lease = self._residency.lease(self._model, self._keep_alive, seats, needs, self._standing)
        self._worker = await self.stack.enter_async_context(lease)
        stats, plan = self._record, self._worker.plan
        stats.engine, stats.file_stamp, stats.choices = plan.engine, plan.file.stamp, seats
        return self._worker


async def ask(
    worker: WorkerHandle, order: Callable[[int], Job], answer: type[Answer], stats: RequestStats
) -> Answer:
    """Run a job that has one answer."""
    with worker.jobs(1) as jobs:
        await jobs.send(addressed(order(jobs.ids[0]), worker.plan, stats))
        while True:
            for report in await jobs.receive():
                if isinstance(report, answer):
                    return report
                stats.started = stats.started or stats.age
                if isinstance(report, Accepted):
                    stats.usage.prompt_tokens = report.prompt_tokens
