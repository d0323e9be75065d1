"""ggml's own BLAS back end, compiled once per machine, and variants of it that witness.c makes."""

import atexit
import functools
import importlib.metadata
import os
import re
import shutil
import subprocess
import tempfile
from ctypes.util import find_library
from pathlib import Path

import pytest

from scripts.llama_cpp_build import CACHE, VERSION, sources

_HOST = importlib.metadata.distribution("llama-cpp-python").locate_file("llama_cpp/lib")
_WITNESS = Path(__file__).with_name("witness.c")


def _flags():
    ggml = sources() / "vendor/llama.cpp/ggml"
    return ["-O1", "-fPIC", "-DGGML_BACKEND_DL", f"-I{ggml}/include", f"-I{ggml}/src"]


def _compiled():
    if not find_library("openblas"):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("The BLAS back end needs OpenBLAS: apt install libopenblas-dev")
    target = CACHE / f"ggml-blas-{VERSION}.o"
    if not target.exists():
        source = sources() / "vendor/llama.cpp/ggml/src/ggml-blas/ggml-blas.cpp"
        partial = target.with_suffix(f".{os.getpid()}")
        subprocess.run(["c++", "-std=c++17", *_flags(), "-c", source, "-o", partial], check=True)
        partial.rename(target)
    return target


@functools.cache
def library(habit=None):
    """As ggml's authors wrote it, or else with the witness and one of its habits."""
    folder = Path(tempfile.mkdtemp(prefix="back-end-"))
    atexit.register(shutil.rmtree, folder)
    parts, target = [_compiled()], folder / "libggml-blas.so"
    if habit:
        parts += ["-x", "c", _WITNESS, f"-DHABIT={habit}", "-Wl,--wrap=cblas_sgemm"]
    libraries = [f"-L{_HOST}", "-lggml-base", "-lopenblas", "-lstdc++"]
    subprocess.run(["cc", "-shared", *_flags(), *parts, *libraries, "-o", target], check=True)
    return target


def place(daemon, habit=None, name="blas"):
    """Where `rockling engine install` would, without the cost of the command line."""
    target = daemon.home / f"runtimes/ggml/libggml-{name}.so"
    target.parent.mkdir(parents=True, exist_ok=True)
    Path(shutil.copy2(library(habit), target.with_name("new"))).replace(target)
    return name


def batches(board):
    """The rows of each of a tiny model's products that the witness has seen since last asked."""
    device = Path(board.environment["STAND_IN_DEVICE"])
    device.touch()
    seen = re.findall(r"product of (\d+) x 64 and", device.read_text())
    device.write_text("")
    return set(map(int, seen))
