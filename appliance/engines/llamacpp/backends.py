"""ggml's back ends, which are linked in, or in the Debian package are libraries of their own."""

import ctypes
import os
from collections.abc import Callable
from ctypes import c_char_p, c_void_p
from pathlib import Path
from typing import Any

import llama_cpp

from appliance.core.errors import UnavailableError

_FOLDER = Path(llama_cpp.__file__).parent / "lib"

# For the calls that the bindings lack. ggml's are reached through it too, since a wheel holds
# each library under several names, and opening another name would load a second copy.
library = ctypes.CDLL(str(_FOLDER / "libllama.so"))


def bind(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    return ctypes.CFUNCTYPE(result, *arguments)((name, library))


def load() -> None:
    """Takes the best CPU variant. By itself ggml would look in the current folder instead."""
    if not library.ggml_backend_reg_count():
        library.ggml_backend_load_all_from_path(os.fsencode(_FOLDER))


def function(backend: str, name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    """One of a back end's own, which libllama does not link against."""
    entry = bind("ggml_backend_reg_by_name", c_void_p, c_char_p)(backend.encode())
    find = bind("ggml_backend_reg_get_proc_address", c_void_p, c_void_p, c_char_p)
    if not (address := entry and find(entry, name.encode())):
        raise UnavailableError(f"llama.cpp lacks its {backend} back end. Install Rockling again.")
    return ctypes.CFUNCTYPE(result, *arguments)(address)
