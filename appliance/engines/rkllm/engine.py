"""One job at a time, on a thread beside the worker's own, which stays free to abort it."""

import os
import queue
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

from appliance.engines.protocol import Accepted, Embed, Failed, Generate, Report, Rerank, Work
from appliance.engines.rkllm.generation import Generation
from appliance.engines.rkllm.retrieval import Embedding, Reranking
from appliance.engines.rkllm.tasks import Parts, Task
from appliance.errors import Failure, RocklingError

_STEP_SECONDS = 0.05
# How late the runtime may be, with a token or with obeying an abort, before it is suspect.
_GRACE_SECONDS = 5


class RkllmEngine:
    def __init__(self, parts: Parts, thread: ThreadPoolExecutor) -> None:
        self._parts = parts
        self._thread = thread
        self._waiting: deque[Task] = deque()
        self._running: tuple[Task, Future[None]] | None = None
        # None only wakes the reader.
        self._reports: queue.SimpleQueue[Report | None] = queue.SimpleQueue()

    @property
    def busy(self) -> bool:
        return bool(self._running or self._waiting)

    def tokenize(self, text: str, *, add_special: bool) -> list[int]:
        return self._parts.require_vocabulary().encode(text, add_special=add_special)

    def detokenize(self, tokens: list[int]) -> str:
        vocabulary = self._parts.require_vocabulary()
        vocabulary.check(tokens, "tokens")
        return vocabulary.decode(tokens)

    def piece(self, token: int) -> bytes:
        return self._parts.require_vocabulary().piece(token)

    def submit(self, order: Work) -> Accepted:
        self._see_abort_through()
        task: Task
        match order:
            case Generate():
                task = Generation(order, self._parts)
            case Embed():
                task = Embedding(order, self._parts)
            case Rerank():
                task = Reranking(order, self._parts)
        self._waiting.append(task)
        return task.accepted

    def cancel(self, job: int) -> None:
        self._waiting = deque(task for task in self._waiting if task.accepted.job != job)
        if self._running and self._running[0].accepted.job == job:
            self._running[0].over = True

    def step(self) -> list[Report]:
        if self._running is None:
            task = self._waiting.popleft()
            self._running = task, self._thread.submit(self._perform, task)
            self._running[1].add_done_callback(lambda _: self._reports.put(None))
        task, future = self._running
        if task.over:
            self._abort()
        reports = []
        with suppress(queue.Empty):
            reports.append(self._reports.get(timeout=_STEP_SECONDS))
        # Returning would tell the daemon that all is well. Silence leaves it to `stall_seconds`.
        while not reports and self._reports.empty() and self._overdue(task):
            time.sleep(_STEP_SECONDS)
        if future.done():
            future.result()
            self._running = None
        while not self._reports.empty():
            reports.append(self._reports.get())
        return [report for report in reports if report]

    def _perform(self, task: Task) -> None:
        try:
            task.perform(self._reports.put)
        except RocklingError as error:
            self._reports.put(Failed(task.accepted.job, Failure.of(error)))

    def _overdue(self, task: Task) -> bool:
        if run := self._parts.model.current:
            return not task.over and time.monotonic() > run.due + _GRACE_SECONDS
        since = self._parts.npu.held_since  # For a call that cannot be aborted, as the encoder's.
        return since is not None and time.monotonic() > since + _GRACE_SECONDS

    def _abort(self) -> None:
        """A runtime that does not stop cannot be used again, and it is holding the NPU."""
        model = self._parts.model
        model.abort()
        if (run := model.current) and run.aborted:
            # An abort takes effect only once the prompt has been read.
            expected = run.aborted if run.spoke else max(run.aborted, run.due)
            if time.monotonic() > expected + _GRACE_SECONDS:
                print("The RKLLM runtime did not stop when it was told to.", flush=True)
                os._exit(1)

    def _see_abort_through(self) -> None:
        """Should the worker have to end, a job that it has not accepted goes to the next one."""
        while self._running and self._running[0].over:
            run = self._parts.model.current
            if run is None or run.due > time.monotonic() + _GRACE_SECONDS:
                return
            self._abort()
            wait([self._running[1]], _STEP_SECONDS)
