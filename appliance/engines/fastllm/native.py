"""Starting fastllm's library. Run as a program, this checks that one has all its C functions."""

import ctypes
import os
import sys
import threading
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int
from pathlib import Path
from typing import Any

from appliance.board import soc
from appliance.core.errors import UnavailableError
from appliance.engines.fastllm.install import library_path
from appliance.settings.model import Loading

_Ints = POINTER(c_int)
# The result, and then the arguments.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "has_device": (c_bool, c_char_p),
    "set_device_map": (None, c_int, _Ints, c_char_p, _Ints),
    "set_cpu_threads": (None, c_int),
    "set_cpu_low_mem": (None, c_bool),
    "set_max_tokens": (None, c_int),
    "create_llm_model": (c_int, c_char_p),
    "create_llm_model_fromhf": (
        *(c_int, c_char_p, c_int, c_int, c_bool, c_char_p),
        *(c_bool, c_int, c_int, c_char_p),
    ),
    "set_max_batch_llm_model": (None, c_int, c_int),
    "set_chunked_prefill_size_llm_model": (None, c_int, c_int),
    "warmup_llm_model": (c_char_p, c_int),
    "save_llm_model": (None, c_int, c_char_p),
    "release_memory": (None, c_int),
    "get_max_input_len_llm_model": (c_int, c_int),
    "launch_response_llm_model": (
        *(c_int, c_int, c_int, _Ints, c_int, c_int),
        *(c_bool, c_float, c_int, c_float, c_float, c_bool, c_int, _Ints),
    ),
    "can_fetch_response_llm_model": (c_bool, c_int, c_int),
    "get_response_statistics_llm_model": (c_bool, c_int, c_int, _Ints, _Ints, _Ints),
    "fetch_response_llm_model": (c_int, c_int, c_int),
    "fetch_response_logits_llm_model": (c_int, c_int, c_int, POINTER(c_float)),
    "abort_response_llm_model": (None, c_int, c_int),
}
_ERROR_PREFIX = b"FastLLM Error: "
_LINE_BUFFERED = 1


def start(options: Loading) -> ctypes.CDLL:
    _exit_at_first_error()
    threads = _take_cores(options.threads)
    try:
        library = _bind(library_path())
    except (OSError, AttributeError) as error:
        raise UnavailableError(
            f"fastllm's library cannot be used ({error}). Run: rockling engine install fastllm"
        ) from None
    # Without a map, its NUMA device takes over, which pins itself to core 0.
    _map_devices(library, options.device_map or ("cpu",))
    library.set_cpu_threads(threads)
    return library


def _bind(path: Path) -> ctypes.CDLL:
    """Raises OSError if it cannot be loaded, and AttributeError if it lacks a function."""
    library = ctypes.CDLL(str(path))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def ints(values: list[int]) -> ctypes.Array[c_int]:
    return (c_int * len(values))(*values)


def _take_cores(threads: int) -> int:
    """fastllm's scheduler spins while its threads compute, so it needs a core of its own."""
    cores = soc.big_cores(os.sched_getaffinity(0))
    threads = threads or max(1, soc.physical_count(cores) - 1)
    if threads < len(cores):
        os.sched_setaffinity(0, cores)
    return threads


def _map_devices(library: ctypes.CDLL, device_map: tuple[str, ...]) -> None:
    shares = {name: int(share or 1) for name, _, share in (it.partition("=") for it in device_map)}
    for name in shares:
        if not library.has_device(name.partition(":")[0].encode()):
            raise UnavailableError(
                f"This build of fastllm has no device {name}. Install one that has with --from "
                "FILE, or go back to the CPU: rockling set MODEL device_map="
            )
    lengths, weights = ints([*map(len, shares)]), ints([*shares.values()])
    library.set_device_map(len(shares), lengths, "".join(shares).encode(), weights)


def _exit_at_first_error() -> None:
    """Make fastllm's reason the worker's last words, which is what the daemon reports.

    At an error it prints the reason, asks for a key, and exits with status 0. Here the key never
    comes, so the process lasts until the reason has been read.
    """
    keys, _never_written = os.pipe()
    heard, printed = os.pipe()
    os.dup2(keys, 0)
    os.dup2(printed, 1)
    libc = ctypes.CDLL(None)
    libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, _LINE_BUFFERED, 0)
    threading.Thread(target=_listen, args=[heard], daemon=True).start()


def _listen(descriptor: int) -> None:
    for line in os.fdopen(descriptor, "rb"):  # All else is progress.
        if (start := line.find(_ERROR_PREFIX)) >= 0:
            os.write(2, line[start:])
            os._exit(1)


if __name__ == "__main__":
    try:
        _bind(Path(sys.argv[1]))
    except (OSError, AttributeError) as error:
        sys.exit(str(error))
    os._exit(0)  # Its destructors can hang.
