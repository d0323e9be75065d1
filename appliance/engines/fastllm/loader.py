"""What a worker calls to get this engine."""

import ctypes
import os
from pathlib import Path

from appliance.board import soc
from appliance.core.errors import UnavailableError, storage_error
from appliance.engines.fastllm import native, runtime
from appliance.engines.fastllm.engine import FastllmEngine
from appliance.engines.fastllm.model import FastllmModel
from appliance.engines.protocol import Engine, Load
from appliance.engines.vocabulary import Vocabulary


def load(command: Load) -> Engine:
    # fastllm's own tokenizer refuses some models, and splits other models' text wrongly.
    vocabulary = Vocabulary(Path(command.path).with_name("tokenizer.json"))
    native.end_at_first_complaint()
    threads = _take_cores(command.options.threads)
    try:
        library = native.bind(runtime.path())
    except (OSError, AttributeError) as error:
        raise UnavailableError(
            f"fastllm's library cannot be used ({error}). Run: rockling engine install fastllm"
        ) from None
    # Without a map, its NUMA device takes over, which pins itself to core 0.
    _map_devices(library, command.options.device_map or ("cpu",))
    library.set_cpu_threads(threads)
    try:
        return FastllmEngine(
            FastllmModel(library, command, vocabulary.ends), vocabulary, command.options
        )
    except OSError as error:
        raise storage_error(error) from None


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
    lengths, weights = native.ints([*map(len, shares)]), native.ints([*shares.values()])
    library.set_device_map(len(shares), lengths, "".join(shares).encode(), weights)
