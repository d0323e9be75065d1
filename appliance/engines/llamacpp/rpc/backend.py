"""llama.cpp's RPC back end, which the bindings lack."""

import ctypes
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_size_t, c_void_p

from appliance.engines.llamacpp import backends
from appliance.engines.llamacpp.backends import bind

_CPU = 0

_AbortHandler = ctypes.CFUNCTYPE(None, c_char_p)
# ggml holds only their addresses.
_handlers: list[object] = []


def serve(endpoint: str, threads: int) -> None:
    """Lend this machine's CPU to one client after another. Returns only if that fails."""
    arguments = c_char_p, c_char_p, c_size_t, c_size_t, c_void_p
    start = backends.function("RPC", "ggml_backend_rpc_start_server", None, *arguments)
    cpu = bind("ggml_backend_dev_by_type", c_void_p, c_int)(_CPU)
    start(endpoint.encode(), None, threads, 1, (c_void_p * 1)(cpu))


def attach(endpoint: str) -> int | None:
    """The first device of the server at `endpoint`, if one of this version answers there."""
    add = backends.function("RPC", "ggml_backend_rpc_add_server", c_void_p, c_char_p)
    if not (server := add(endpoint.encode())):
        return None
    device: int = bind("ggml_backend_reg_dev_get", c_void_p, c_void_p, c_size_t)(server, 0)
    # Never freed, and so the library keeps one connection instead of making one for each question.
    backend = bind("ggml_backend_dev_init", c_void_p, c_void_p, c_char_p)(device, None)
    return device if backend else None


def on_abort(handler: Callable[[bytes], None]) -> None:
    _handlers.append(_AbortHandler(handler))
    bind("ggml_set_abort_callback", c_void_p, _AbortHandler)(_handlers[-1])
