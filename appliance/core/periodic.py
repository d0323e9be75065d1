"""The daemon's periodic work. It goes on when the wall clock steps, or a task fails or hangs."""

import asyncio
import logging
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.interval import IntervalTrigger

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 300
_CLOCK_POLL_SECONDS = 2


class PeriodicTask:
    def __init__(self, work: Callable[[], Awaitable[None]], seconds: float) -> None:
        self.seconds = seconds
        self._work = work
        self._timeout = _TIMEOUT_SECONDS
        self._failing = False

    async def repeat(self) -> None:
        while True:
            await self.run()
            await asyncio.sleep(self.seconds)

    async def run(self) -> None:
        try:
            async with asyncio.timeout(self._timeout) as deadline:
                await self._work()
        except Exception as error:
            if deadline.expired():
                self._abandon()
            else:
                self._report(error)
        else:
            self._timeout, self._failing = _TIMEOUT_SECONDS, False

    def _abandon(self) -> None:
        log.error(
            "%s has not finished in %d s, and will start again. Check that the disks answer.",
            self._work.__qualname__,
            self._timeout,
        )
        self._timeout *= 2  # So that work which is only slow gets done in the end.
        # A thread that waits for a dead disk cannot be stopped, and a few would fill the pool.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())

    def _report(self, error: Exception) -> None:
        """Once until it works again, and without the error's text, which could quote a prompt."""
        if not self._failing:
            frames = "".join(traceback.format_tb(error.__traceback__))
            log.error("%s met a bug: %s\n%s", self._work.__qualname__, type(error).__name__, frames)
        self._failing = True


@asynccontextmanager
async def repeating(*tasks: PeriodicTask) -> AsyncIterator[None]:
    """On the monotonic clock: for all that keeps Rockling alive."""
    running = [asyncio.create_task(task.repeat()) for task in tasks]
    try:
        yield
    finally:
        for task in running:
            task.cancel()
        await asyncio.wait(running)


@asynccontextmanager
async def scheduled(*tasks: PeriodicTask) -> AsyncIterator[None]:
    """On the wall clock: for what is recorded by date. A step costs one early run at most."""
    scheduler = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})
    for task in tasks:
        trigger = _FromNow(seconds=task.seconds, timezone=UTC)
        scheduler.add_job(task.run, trigger, next_run_time=datetime.now(UTC))

    async def follow_the_clock() -> None:
        now = datetime.now(UTC)
        for job in scheduler.get_jobs():
            if job.next_run_time > now + job.trigger.interval:
                job.modify(next_run_time=now)  # Or it would wait out a step back.
        scheduler.wakeup()

    scheduler.start()
    try:
        async with repeating(PeriodicTask(follow_the_clock, _CLOCK_POLL_SECONDS)):
            yield
    finally:
        logging.getLogger("apscheduler").setLevel(logging.CRITICAL)  # It calls a cancel an error.
        scheduler.shutdown()
        await asyncio.sleep(0)


class _FromNow(IntervalTrigger):  # type: ignore[misc]
    """APScheduler's own lists every run that a step forward has skipped, even to coalesce them."""

    def get_next_fire_time(self, _previous: datetime | None, now: datetime) -> datetime:
        following: datetime = now + self.interval
        return following
