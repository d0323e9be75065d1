"""Which jobs have a place in the KV memory, and which of those take part in the next step."""

from collections.abc import Collection, Iterator

from appliance.engines.llamacpp.job import GenerationJob
from appliance.engines.llamacpp.kv_cache import KvCache, Sequence
from appliance.engines.priority import age_oldest, pass_time, sort_key
from appliance.engines.prompt_cache.entry import WORTH_KEEPING
from appliance.engines.prompt_cache.prefix import common_length
from appliance.engines.protocol import Started

# A job waits for another to read their common prefix, if that spares it this many tokens.
_WORTH_WAITING_FOR = 32
# A job starts beside others only with this much room to spare, or it would soon be swapped out.
_HEADROOM = 64
# A job takes the place of one that is this much more work.
_PREEMPTION_RATIO = 4


class BatchScheduler:
    def __init__(self, kv_cache: KvCache, cells: int) -> None:
        self.running: dict[GenerationJob, Sequence] = {}
        self._waiting: list[GenerationJob] = []
        self._kv_cache = kv_cache
        self._cells = cells

    @property
    def jobs(self) -> list[GenerationJob]:
        return [*self.running, *self._waiting]

    @property
    def spare_cells(self) -> int:
        unread = sum(len(job.tokens) - job.computed for job in self.running)
        return self._cells - self._kv_cache.cells_used - unread

    def add(self, job: GenerationJob) -> None:
        job.set_computed(self._kv_cache.reusable(job.command.adapter, job.reusable))
        self._waiting.append(job)

    def remove(self, job: GenerationJob) -> None:
        if job in self.running:
            self._kv_cache.release(self.running.pop(job))
        else:
            self._waiting.remove(job)

    def admit(self) -> Iterator[Started]:
        """Make what is running fit the memory, and start whatever else does."""
        while _cells_needed(self.running) > self._cells:
            self._swap_out(max(self.running, key=_size))
        blocked: GenerationJob | None = None
        for job in sorted(self._waiting, key=_queue_order):
            if (blocked and not self._may_pass(job, blocked)) or self._awaits_shared_prefix(job):
                continue
            if self._make_room_for(job):
                yield from self._start(job)
            else:
                blocked = blocked or job
        if self.spare_cells < 0:
            self._kv_cache.evict_idle()

    def schedule(self) -> list[GenerationJob]:
        """The leading job, and then those that may share its batch."""
        leader, *others = sorted(self.running, key=_queue_order)
        return [leader, *(job for job in others if _may_join(job, leader))]

    def end_step(self, served: Collection[GenerationJob], seconds: float) -> None:
        ranks = [job.rank for job in served]
        if self._waiting and min(self.jobs, key=lambda job: job.rank.arrival) not in self.running:
            # Its own age gets it nowhere unless those that have the room get on.
            age_oldest((job.rank for job in self.running), ranks, seconds)
        pass_time((job.rank for job in self.jobs), ranks, seconds)

    def _may_pass(self, job: GenerationJob, blocked: GenerationJob) -> bool:
        """Room that comes free is kept for the first in line, unless far less work needs it.

        Age counts only once that room is near, or short work would wait for a whole document.
        """
        ahead = min(_size(blocked), max(map(_size, self.running), default=0))
        return _PREEMPTION_RATIO * _size(job) <= max(blocked.rank.score, ahead)

    def _awaits_shared_prefix(self, job: GenerationJob) -> bool:
        return any(
            common_length(job.reusable, other.tokens)
            >= max(other.computed, job.computed) + _WORTH_WAITING_FOR
            for other in self.running
            if not other.decoding
            and other.command.adapter == job.command.adapter
            and _size(other) < _PREEMPTION_RATIO * _size(job)
        )

    def _make_room_for(self, job: GenerationJob) -> bool:
        staying = sorted(self.running, key=lambda other: (other.preemptible, other.rank.score))
        while staying and not self._fits(job, staying):
            if not _may_be_preempted(staying.pop(), job):
                return False
        for other in [other for other in self.running if other not in staying]:
            self._swap_out(other)
        return True

    def _make_room_to_restore(self, job: GenerationJob) -> None:
        """A saved state comes back whole, however little of it the job can use."""
        yielding = [other for other in self.running if _may_be_preempted(other, job)]
        if yielding and job.computed >= WORTH_KEEPING:
            room = self._cells - self._kv_cache.saved_length(job.command.adapter, job.reusable)
            for other in sorted(yielding, key=_queue_order, reverse=True):
                if sum(it.computed for it in self.running) > room:
                    self._swap_out(other)

    def _fits(self, job: GenerationJob, others: list[GenerationJob]) -> bool:
        cells = _cells_needed([job, *others]) + _HEADROOM
        return cells <= self._cells and len(others) < self._kv_cache.count

    def _start(self, job: GenerationJob) -> Iterator[Started]:
        self._waiting.remove(job)
        self._make_room_to_restore(job)
        sequence = self._kv_cache.acquire(job.command.adapter, job.reusable, job.marks)
        self.running[job] = sequence
        if not job.started:
            job.started = True
            yield Started(job.command.job, min(len(sequence.tokens), job.prompt_length))
        elif len(sequence.tokens) < job.computed - _WORTH_WAITING_FOR:
            job.preemptible = False
        job.set_computed(len(sequence.tokens))

    def _swap_out(self, job: GenerationJob) -> None:
        """It will resume from the prompt cache."""
        self.remove(job)
        self._waiting.append(job)


def _cells_needed(jobs: Collection[GenerationJob]) -> int:
    return sum(len(job.tokens) for job in jobs)


def _size(job: GenerationJob) -> float:
    return job.rank.size


def _queue_order(job: GenerationJob) -> tuple[float, float]:
    return sort_key(job.rank)


def _may_be_preempted(other: GenerationJob, job: GenerationJob) -> bool:
    return other.preemptible and other.rank.score >= _PREEMPTION_RATIO * _size(job)


def _may_join(job: GenerationJob, leader: GenerationJob) -> bool:
    """A batch has one adapter. A reply adds little to it, so only a lower priority holds one up."""
    if job.command.adapter != leader.command.adapter:
        return False
    if job.decoding and job.rank.weight <= leader.rank.weight:
        return True
    return not job.rank.gives_way_to(leader.rank)
