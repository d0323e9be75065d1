"""A request's hold on a worker, and the jobs that it runs there."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from appliance.models.model import Model
from appliance.workers.handle import Jobs, WorkerHandle
from appliance.workers.plans import Plan


@dataclass(eq=False)
class Lease:
    model: Model
    # The model's own. The worker may have been started for a copy of it.
    plan: Plan
    _handle: WorkerHandle
    _on_release: Callable[[BaseException | None, bool], None]
    _jobs: list[Jobs] = field(default_factory=list)

    @property
    def accepted(self) -> bool:
        """Whether the worker has taken on a prompt or a text, and so was alive when asked."""
        return any(jobs.accepted for jobs in self._jobs)

    def jobs(self, count: int) -> Jobs:
        self._jobs.append(self._handle.open_jobs(count))
        return self._jobs[-1]

    def release(self, error: BaseException | None = None) -> None:
        """Whatever is still running is cancelled."""
        for jobs in self._jobs:
            for job in jobs.ids:
                jobs.cancel(job)
        self._on_release(error, bool(self._jobs))

    @contextmanager
    def released_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.release(error)
            raise

    async def worker_gone(self) -> None:
        await self._handle.gone.wait()
