"""What a prefill or an embedding batch does when the daemon speaks in the middle of a step.

A pause halts it between two of the graph's nodes, so that speech has the cores at once and no work
is lost. A command aborts a long one, and so does a pause if the step cannot halt.
"""

import time
from collections.abc import Callable

from appliance.engines.interface import Interrupts
from appliance.engines.llamacpp.threads import ThreadPool
from appliance.settings.model import NO_BACKEND


class StepWatch:
    def __init__(self, threads: ThreadPool, backend: str) -> None:
        self.interrupts: Interrupts | None = None
        self._threads = threads
        # A back end's step holds the NPU, which is what the pause may be for.
        self._may_halt = backend == NO_BACKEND and threads.sleep_when_held_up
        self._seconds_halted = 0.0

    def clock(self) -> float:
        """It stands still while a step is halted."""
        return time.monotonic() - self._seconds_halted

    def begin(self, abortable_seconds: float = 0) -> Callable[[], bool] | None:
        """The result is to be called between nodes, and says whether to abort the step."""
        if (interrupts := self.interrupts) is None:
            return None
        deadline = self.clock() + abortable_seconds

        def should_abort() -> bool:
            if not interrupts.has_command():
                if not interrupts.paused:
                    return False
                if self._may_halt:
                    self._halt(interrupts)
                    return False
            return self.clock() < deadline

        return should_abort

    def _halt(self, interrupts: Interrupts) -> None:
        began = time.monotonic()
        interrupts.sit_out_pause()
        self._seconds_halted += time.monotonic() - began
        self._threads.forget_load()  # What we paused for is no reason to give up cores.
