"""llama.cpp's own engines, with the back end added and each step a turn on the NPU."""

import os

from appliance.core.errors import UnavailableError
from appliance.core.units import MB
from appliance.engines.ggml.backend import Backend, BackendError
from appliance.engines.ggml.install import path_of
from appliance.engines.interface import Engine
from appliance.engines.llamacpp.embedding.engine import EmbeddingEngine
from appliance.engines.llamacpp.engine import LlamaCppEngine
from appliance.engines.protocol import EngineOutput, Load
from appliance.engines.rkllm.npu_lock import NpuLock

_ROCKET_LIMITS = ("CACHE", "INT8_CACHE", "INT4_CACHE")
_ROCKET_SWITCHES = ("F16_RESIDENT", "QUANT_RESIDENT")


class _Generating(LlamaCppEngine):
    def __init__(self, command: Load, npu: NpuLock) -> None:
        super().__init__(command)
        self._npu = npu
        # The daemon counts the back end's copy as taken from now on, and a prompt is what makes it.
        if command.options.backend_memory_mb:
            self._model.warm_up()

    def step(self) -> list[EngineOutput]:
        with self._npu.turn():
            return super().step()


class _Encoding(EmbeddingEngine):
    def __init__(self, command: Load, npu: NpuLock) -> None:
        super().__init__(command)
        self._npu = npu

    def step(self) -> list[EngineOutput]:
        with self._npu.turn():
            return super().step()


def load(command: Load) -> Engine:
    name, npu = command.options.backend, NpuLock()
    _limit_rocket(command.options.backend_memory_mb * MB)
    with npu.turn():
        try:
            Backend(path_of(name)).prove()
        except BackendError as error:
            raise UnavailableError(
                f"The back end {name} cannot be used: {error}. For the causes, see "
                '"GGUF on the NPU" in the manual\'s Engines.'
            ) from None
        return (_Generating if command.task == "generate" else _Encoding)(command, npu)


def _limit_rocket(size: int) -> None:
    """Left to itself, ggml-rocket keeps gigabytes of weights that no plan has counted."""
    mebibytes = max(size >> 20, 1)  # To it, 0 is no limit.
    os.environ |= {f"ROCKET_{name}_MB": str(mebibytes) for name in _ROCKET_LIMITS}
    os.environ |= {f"ROCKET_{name}": "1" if size else "0" for name in _ROCKET_SWITCHES}
    os.environ["ROCKET_MOE"] = "0"  # Experts would have a limit of their own, on top of that one.
