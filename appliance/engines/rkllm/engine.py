"""One job's turn at a time, on a thread beside the worker's own, which stays free to abort it."""

import os
import queue
import resource
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

from appliance.core.errors import RocklingError, storage_error
from appliance.engines import protocol
from appliance.engines.priority import JobRank, first_in_line, pass_time
from appliance.engines.rkllm.generation import NpuGeneration
from appliance.engines.rkllm.job import JobContext, NpuJob
from appliance.engines.rkllm.retrieval import NpuEmbedding, NpuReranking
from appliance.engines.tokenization import TextEngine
from appliance.engines.vocabulary import HfVocabulary

_DESCRIPTORS = 102_400  # Each buffer on the NPU takes one.
_STEP_SECONDS = 0.05
# How late the runtime may be, with a token or with obeying an abort, before it is suspect.
_GRACE_SECONDS = 5
# Short work often has a sequel, as when a voice command has called a tool. Since reading cannot be
# interrupted, more work than this leaves the NPU free for a moment after it has given way.
_LONG_READ, _REST_SECONDS = 512, 1.0


class RkllmEngine(TextEngine):
    def __init__(self, context: JobContext, thread: ThreadPoolExecutor) -> None:
        self._context = context
        self._thread = thread
        self._jobs: list[NpuJob] = []
        self.computing = False
        self._running: tuple[NpuJob, Future[None]] | None = None
        # None only wakes the reader.
        self._outputs: queue.SimpleQueue[protocol.EngineOutput | None] = queue.SimpleQueue()

    @property
    def busy(self) -> bool:
        return bool(self._running or self._jobs)

    @property
    def ranks(self) -> dict[int, JobRank]:
        return {job.accepted.job: job.rank for job in self._jobs if not job.finished}

    def _require_vocabulary(self) -> HfVocabulary:
        return self._context.require_vocabulary()

    def submit(self, command: protocol.Work) -> protocol.Accepted:
        self._await_abort()
        job: NpuJob
        match command:
            case protocol.Generate():
                job = NpuGeneration(command, self._context)
            case protocol.Embed():
                job = NpuEmbedding(command, self._context)
            case protocol.Rerank():
                job = NpuReranking(command, self._context)
        self._jobs.append(job)
        return job.accepted

    def cancel(self, number: int) -> None:
        for job in self._jobs:
            job.finished |= job.accepted.job == number
        self._jobs = [job for job in self._jobs if not job.finished]

    def step(self) -> list[protocol.EngineOutput]:
        self._rank(paused=False)
        if self._running is None:
            self._begin_turn()
        return self._collect()

    def rest(self) -> list[protocol.EngineOutput]:
        self._rank(paused=True)
        return self._collect()

    def _rank(self, *, paused: bool) -> None:
        if not (ranks := self.ranks):
            return
        leader = first_in_line(ranks.values())
        for job in self._jobs:
            job.should_yield = paused or job.rank.gives_way_to(leader)
            if job.should_yield and job.rank.work > _LONG_READ:
                job.rests_until = time.monotonic() + _REST_SECONDS

    def _begin_turn(self) -> None:
        now = time.monotonic()
        ready = {it.rank: it for it in self._jobs if not it.should_yield and it.rests_until <= now}
        if ready:
            job = ready[first_in_line(ready)]
            self._running = job, self._thread.submit(self._run_turn, job)
            self._running[1].add_done_callback(lambda _: self._outputs.put(None))

    def _end_turn(self) -> None:
        self._running = None
        self._jobs = [job for job in self._jobs if not job.finished]
        for job in self._jobs:
            job.update_rank()

    def _collect(self) -> list[protocol.EngineOutput]:
        if self._running is None:
            self.computing = False
            time.sleep(_STEP_SECONDS)
            return []
        (job, future), began = self._running, time.monotonic()
        if job.stopping:
            self._abort()
        outputs = []
        with suppress(queue.Empty):
            outputs.append(self._outputs.get(timeout=_STEP_SECONDS))
        # Returning would tell the daemon that all is well. Silence leaves it to `stall_seconds`.
        while not outputs and self._outputs.empty() and self._overdue(job):
            time.sleep(_STEP_SECONDS)
        self.computing = future.done() or self._context.npu.held_since is not None
        if self.computing:
            pass_time(self.ranks.values(), [job.rank], time.monotonic() - began)
        if future.done():
            future.result()
            self._end_turn()
        while not self._outputs.empty():
            outputs.append(self._outputs.get())
        return [output for output in outputs if output]

    def allow(self, limits: protocol.CacheLimits) -> None:
        self._context.runtime_cache.cache.allow(limits)

    def settle(self) -> None:
        """The runtime writes its states itself, during a run."""

    def forget(self) -> None:
        self._context.runtime_cache.forget()

    def close(self) -> None:
        self._context.runtime_cache.cache.close()

    def _run_turn(self, job: NpuJob) -> None:
        try:
            job.run_turn(self._outputs.put)
        except RocklingError as error:
            job.finished = True
            self._outputs.put(protocol.Failed.of(job.accepted.job, error))

    def _overdue(self, job: NpuJob) -> bool:
        if run := self._context.model.current:
            return not job.stopping and time.monotonic() > run.due + _GRACE_SECONDS
        since = self._context.npu.held_since  # For a call that cannot be aborted, as the encoder's.
        return since is not None and time.monotonic() > since + _GRACE_SECONDS

    def _abort(self) -> None:
        """A runtime that does not stop cannot be used again, and it is holding the NPU."""
        model = self._context.model
        model.abort()
        if (run := model.current) and run.aborted:
            # An abort takes effect only once the prompt has been read.
            expected = run.aborted if run.has_output else max(run.aborted, run.due)
            if time.monotonic() > expected + _GRACE_SECONDS:
                print("The RKLLM runtime did not stop when it was told to.", flush=True)
                os._exit(1)

    def _await_abort(self) -> None:
        """Should the worker have to end, a job that it has not accepted goes to the next one."""
        while self._running and self._running[0].stopping:
            run = self._context.model.current
            if run is None or run.due > time.monotonic() + _GRACE_SECONDS:
                return
            self._abort()
            wait([self._running[1]], _STEP_SECONDS)


def load(command: protocol.Load) -> RkllmEngine:
    os.umask(0o077)  # Saved prompts are private.
    os.environ.pop("RKLLM_LOG_LEVEL", None)  # It can make the runtime print prompts.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_DESCRIPTORS, hard)), hard))
    # The runtime pins the thread that calls it to the big cores, so all calls share one.
    thread = ThreadPoolExecutor(1)
    try:
        return RkllmEngine(thread.submit(JobContext, command).result(), thread)
    except OSError as error:
        raise storage_error(error) from None
