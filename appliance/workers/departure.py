"""Ending a worker's process. One that has memory on the NPU may not end during another's turn."""

import asyncio
from contextlib import nullcontext
from typing import Any

from appliance.core.children import Child
from appliance.engines.rkllm import npu_lock


class Departure:
    def __init__(self, child: Child[Any], *, from_npu: bool) -> None:
        self._child = child
        self._from_npu = from_npu
        self._by_force = False
        self._task: asyncio.Task[None] | None = None

    def begin(self, *, by_force: bool) -> asyncio.Task[None]:
        """Done once the process has been reaped. Only force ends it in a turn of its own."""
        self._by_force |= by_force
        self._task = self._task or asyncio.create_task(self._see_out())
        return self._task

    async def _see_out(self) -> None:
        async with npu_lock.taken(unless=self._cannot_wait) if self._from_npu else nullcontext():
            self._child.kill()
            await self._child.wait()

    def _cannot_wait(self) -> bool:
        """It has crashed, or has the NPU itself and may never let go."""
        child = self._child
        return child.has_ended or (self._by_force and npu_lock.device_state(child.pid) == "working")
