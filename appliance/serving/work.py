"""What `run.py` needs to know of a request, whatever its task."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Generic, TypeVar

from msgspec.structs import replace

from appliance.engines.protocol import Accepted, Job
from appliance.engines.tasks import Task
from appliance.models.model import Model
from appliance.serving.loop_detection import addressed
from appliance.serving.recorder import Recorder
from appliance.serving.tracker import RequestStats
from appliance.settings.appliance import Config
from appliance.workers.lease import Lease
from appliance.workers.plans import Needs

Result = TypeVar("Result")
Answer = TypeVar("Answer", bound=Job)


class MalformedReplyError(Exception):
    """A reply lacks its required form, and the caller has heard none of it. The text says how."""


@dataclass(eq=False)
class Work(ABC, Generic[Result]):
    # None is for what any model does. That is about the very model, so none stands in for it.
    task: ClassVar[Task | None] = None

    # As the caller spells it.
    model: str
    stats: RequestStats
    _: KW_ONLY
    keep_alive: float | None = None
    needs: Needs = frozenset()
    seats: int = 1
    # A guess at the tokens to be read, which ranks it until a worker knows better.
    unread: int = 0
    # Only for `Preloader`: see `WorkerManager.choices` and `Ticket`.
    afresh: bool = False
    used_at: float | None = None

    def record(self, recorder: Recorder) -> None:
        """Offer its text, if it has any that the owner could want to read."""

    async def admit(self, model: Model, config: Config) -> None:
        """Refuse all that can be refused before a model is loaded or kept busy."""

    @abstractmethod
    async def start(self, lease: Lease, attempt: int) -> Result:
        """Returns before the caller has heard a word, so that it can be started again."""

    def finish(self, model: Model) -> None:
        """The caller has had the whole result."""


async def ask(lease: Lease, job: Job, answer: type[Answer], stats: RequestStats) -> Answer:
    """Run a job that has one answer. It gets its number here."""
    jobs = lease.jobs(1)
    await jobs.send(addressed(replace(job, job=jobs.ids[0]), lease.plan, stats.via))
    while True:
        for output in await jobs.receive():
            if isinstance(output, answer):
                return output
            stats.started = stats.started or stats.age
            if isinstance(output, Accepted):
                stats.usage.prompt_tokens = output.prompt_tokens
