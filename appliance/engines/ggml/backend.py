"""Adding a back end to ggml, and proving it. Run as a program, it says why a file is none."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_bool, c_char_p, c_int, c_int64, c_long, c_size_t, c_void_p
from pathlib import Path

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from appliance.engines.llamacpp import backends, native
from appliance.engines.llamacpp.backends import bind

_ACCELERATOR = 3
# ggml-rocket leaves fewer rows to the CPU, for some kinds of weights.
_ROWS, _WIDTH = 512, 256
# Eight bits are off by a few hundredths, and a wrong kernel by all of it.
_TOLERATED_ERROR = 0.2
_GRAPH_BYTES = 2**20


class BackendError(Exception):
    """The text says why the back end is of no use, as a clause without a full stop."""


class _ContextParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class Backend:
    """Every context that llama.cpp makes from now on uses it."""

    def __init__(self, path: Path) -> None:
        llama.llama_log_set(native.log_callback, c_void_p())
        backends.load()
        if not (entry := bind("ggml_backend_load", c_void_p, c_char_p)(os.fsencode(path))):
            raise BackendError(native.take_error())
        if not bind("ggml_backend_reg_dev_count", c_size_t, c_void_p)(entry):
            raise BackendError("it finds no device")
        self._device = bind("ggml_backend_reg_dev_get", c_void_p, c_void_p, c_size_t)(entry, 0)
        if bind("ggml_backend_dev_type", c_int, c_void_p)(self._device) != _ACCELERATOR:
            raise BackendError("it is for a CPU or a GPU, and only an accelerator's is taken")
        self._library = ctypes.CDLL(str(path))

    def prove(self) -> None:
        """A back end may open its device only when it first computes, so loading shows little."""
        random = np.random.default_rng(0)
        weights = random.standard_normal((_WIDTH, _WIDTH)).astype(np.float16)
        inputs = random.standard_normal((_ROWS, _WIDTH), np.float32)
        with self._started() as backend:
            product = self._multiply(backend, weights, inputs)
            if self._has_fallen_back(backend):
                raise BackendError("it cannot reach the NPU")
        expected = inputs @ weights.astype(np.float32).T
        if not np.linalg.norm(product - expected) <= _TOLERATED_ERROR * np.linalg.norm(expected):
            raise BackendError("it computes wrong results")

    @contextmanager
    def _started(self) -> Iterator[int]:
        start = bind("ggml_backend_dev_init", c_void_p, c_void_p, c_char_p)
        if not (backend := start(self._device, None)):
            raise BackendError(f"its device does not start ({native.take_error()})")
        try:
            yield backend
        finally:
            bind("ggml_backend_free", None, c_void_p)(backend)

    def _multiply(
        self, backend: int, weights: NDArray[np.float16], inputs: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        params = _ContextParams(_GRAPH_BYTES, no_alloc=True)
        context = bind("ggml_init", c_void_p, _ContextParams)(params)
        matrix = bind("ggml_new_tensor_2d", c_void_p, c_void_p, c_int, c_int64, c_int64)
        left = matrix(context, llama.GGML_TYPE_F16, _WIDTH, _WIDTH)
        right = matrix(context, llama.GGML_TYPE_F32, _WIDTH, _ROWS)
        bind("ggml_set_name", c_void_p, c_void_p, c_char_p)(left, b"proof.weight")
        result = bind("ggml_mul_mat", c_void_p, c_void_p, c_void_p, c_void_p)(context, left, right)
        graph = bind("ggml_new_graph", c_void_p, c_void_p)(context)
        bind("ggml_build_forward_expand", None, c_void_p, c_void_p)(graph, result)
        allocate = bind("ggml_backend_alloc_ctx_tensors", c_void_p, c_void_p, c_void_p)
        if not (buffer := allocate(context, backend)):
            raise BackendError(f"its device gives no memory ({native.take_error()})")
        supports = bind("ggml_backend_dev_supports_op", c_bool, c_void_p, c_void_p)
        if not supports(self._device, result):
            raise BackendError("it takes no work on this machine")
        product = np.empty_like(inputs)
        _copy("set", left, weights)
        _copy("set", right, inputs)
        if bind("ggml_backend_graph_compute", c_int, c_void_p, c_void_p)(backend, graph):
            raise BackendError(f"it fails to compute ({native.take_error()})")
        _copy("get", result, product)
        bind("ggml_backend_buffer_free", None, c_void_p)(buffer)
        bind("ggml_free", None, c_void_p)(context)
        return product

    def _has_fallen_back(self, backend: int) -> bool:
        """Without its device ggml-rocket still answers rightly, from a very slow loop."""
        if count := getattr(self._library, "ggml_backend_rocket_cpu_fallbacks", None):
            count.restype = c_long
            return bool(count(c_void_p(backend)))
        return False


def _copy(direction: str, tensor: int, values: NDArray[np.floating]) -> None:
    copy = bind(f"ggml_backend_tensor_{direction}", None, c_void_p, c_void_p, c_size_t, c_size_t)
    copy(tensor, values.ctypes.data, 0, values.nbytes)


if __name__ == "__main__":
    # It computes nothing here: whoever installs it has neither the NPU's lock nor its device.
    try:
        Backend(Path(sys.argv[1]))
    except BackendError as error:
        sys.exit(str(error))
