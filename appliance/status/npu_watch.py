"""Noticing other programs on the NPU, by the load that it has while Rockling leaves it alone."""

import asyncio
import logging
import math
import time
from collections import deque

from appliance.board import npu
from appliance.engines.rkllm.npu_lock import device_state
from appliance.models.library import Library
from appliance.serving.tracker import RequestTracker
from appliance.workers.manager import WorkerManager

log = logging.getLogger(__name__)

# The driver's figure covers the last whole second, so our own work shows for two more.
_QUIET_SECONDS = 3
_SIGHTINGS = 2
_REMEMBERED_SECONDS = 3600


class NpuWatch:
    def __init__(self, library: Library, workers: WorkerManager, tracker: RequestTracker) -> None:
        self._library = library
        self._workers = workers
        self._tracker = tracker
        self._ours_at = time.monotonic()
        self._seen_at = deque([-math.inf] * _SIGHTINGS, _SIGHTINGS)
        self._has_warned = False

    def is_shared(self) -> bool | None:
        """None while no model would use the NPU, so that others are welcome to it."""
        plans = (plan for model in self._library.listed() for plan in self._workers.plans(model))
        return self._has_seen_another if any(plan.device == "npu" for plan in plans) else None

    async def look(self) -> None:
        load, now = await asyncio.to_thread(npu.load), time.monotonic()
        if load is None:
            return
        workers = [it for it in self._workers.loaded() if it.plan.device == "npu"]
        # A worker goes on reading a prompt whose request has been cancelled.
        if any(it.state != "ready" or (it.pid and device_state(it.pid)) for it in workers):
            self._ours_at = now
        if any(load) and min(now - self._ours_at, self._tracker.idle_seconds) > _QUIET_SECONDS:
            self._seen_at.append(now)
        if not self._has_seen_another:
            self._has_warned = False
        elif workers and not self._has_warned:
            self._has_warned = True
            log.warning("Another program uses the NPU. `rockling doctor` says what to do")

    @property
    def _has_seen_another(self) -> bool:
        return time.monotonic() - self._seen_at[0] < _REMEMBERED_SECONDS
