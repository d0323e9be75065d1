"""Noticing other programs on the NPU, by the load that it has while Rockling leaves it alone."""

import asyncio
import logging
import math
import time
from collections import deque

from appliance.board import npu
from appliance.engines.rkllm.npu_lock import device_state
from appliance.serving.tracker import RequestTracker
from appliance.workers.manager import WorkerManager

log = logging.getLogger(__name__)

# The driver's figure covers the last whole second, so our own work shows for two more.
_QUIET_SECONDS = 3
_SIGHTINGS = 2
_REMEMBERED_SECONDS = 3600


class NpuWatch:
    def __init__(self, workers: WorkerManager, tracker: RequestTracker) -> None:
        self._workers = workers
        self._tracker = tracker
        self._ours_at = time.monotonic()
        self._seen_at = deque([-math.inf] * _SIGHTINGS, _SIGHTINGS)

    @property
    def is_shared(self) -> bool:
        return time.monotonic() - self._seen_at[0] < _REMEMBERED_SECONDS

    async def look(self) -> None:
        load, now = await asyncio.to_thread(npu.load), time.monotonic()
        if load is None:
            return
        # A worker goes on reading a prompt whose request has been cancelled.
        workers = self._workers.loaded()
        if any(it.state != "ready" or (it.pid and device_state(it.pid)) for it in workers):
            self._ours_at = now
        if any(load) and min(now - self._ours_at, self._tracker.idle_seconds) > _QUIET_SECONDS:
            was_known = self.is_shared
            self._seen_at.append(now)
            if self.is_shared and not was_known:
                log.warning("Another program uses the NPU. `rockling doctor` says what to do")
