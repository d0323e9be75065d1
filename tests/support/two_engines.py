"""`rockling` with a stand-in engine ahead of llama.cpp, to test the choice between engines.

It takes files of the NPU's format, answers every prompt with exclamation marks, and refuses to
load a file that ends in "broken".
"""

from pathlib import Path

from appliance.engines.protocol import Accepted, Finished, Sampled, Started
from appliance.errors import BadModelError
from appliance.events import Token


class load:  # noqa: N801 - the name that a worker calls
    def __init__(self, order):
        if Path(order.path).read_bytes().endswith(b"broken"):
            raise BadModelError("The stand-in dislikes this file.")
        self._orders = []

    @property
    def busy(self):
        return bool(self._orders)

    def submit(self, order):
        self._orders.append(order)
        return Accepted(order.job, 1)

    def cancel(self, job):
        self._orders = [order for order in self._orders if order.job != job]

    def step(self):
        job = self._orders.pop().job
        return [Started(job, 0), Sampled(job, Token(b"!!!")), Finished(job, "stop")]


if __name__ == "__main__":
    from appliance.cli.main import main
    from appliance.engines.registry import ENGINES, EngineSpec

    ENGINES.insert(0, EngineSpec("stand-in", frozenset({"rkllm"}), __spec__.name, lambda: None))
    main()
