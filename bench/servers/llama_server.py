"""llama.cpp's own server, built from the same sources as Rockling's engine."""

import shutil
import subprocess
from pathlib import Path

from bench.errors import UnavailableError
from bench.processes import Command, run
from bench.servers.base import CONTEXT, MODEL_NAME, LocalServer, announce_build
from scripts.llama_cpp_build import CACHE, CMAKE_INCLUDE, VERSION, build_key, jobs, sources

_BUILD = CACHE / "peers" / f"llama-server-{build_key()}"
_PROGRAM = _BUILD / "bin" / "llama-server"
_LEFT_OUT = ["USE_PREBUILT_UI", "BUILD_UI", "OPENSSL", "BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_APP"]
_SLOTS = 4


class LlamaServer(LocalServer):
    name = "llama-server"
    options = f"--ctx-size {CONTEXT}"

    def install(self, model: Path, threads: int) -> None:
        if not _PROGRAM.exists():
            _build()
        self._model = model
        self._threads = threads

    def version(self) -> str:
        return f"the llama.cpp of llama-cpp-python {VERSION}, with `{self.options}`"

    def command(self) -> Command:
        common = f"--host 127.0.0.1 --port {self.port} --alias {MODEL_NAME} -t {self._threads}"
        return [_PROGRAM, "--model", self._model, *common.split(), *self.options.split()]


class TunedLlamaServer(LlamaServer):
    name = "llama-server-tuned"
    options = (
        f"--ctx-size {CONTEXT * _SLOTS} -np {_SLOTS} --no-kv-unified "
        "--spec-type ngram-simple --cache-reuse 64 -b 256"
    )


def llama_cpp_sources() -> Path:
    """The llama.cpp that the engine is built from. It is downloaded once, and not compiled."""
    try:
        return sources() / "vendor" / "llama.cpp"
    except subprocess.CalledProcessError:
        raise UnavailableError("llama.cpp's sources could not be downloaded") from None


def _build() -> None:
    if not shutil.which("cmake"):
        raise UnavailableError("building it needs cmake. On Debian: sudo apt install cmake")
    minutes = max(2, 20 // jobs())
    announce_build("llama-server", f"compiling it in {_BUILD} takes a PC {minutes} minutes")
    switches = ["-DCMAKE_BUILD_TYPE=Release", f"-DCMAKE_PROJECT_INCLUDE={CMAKE_INCLUDE}"]
    switches += [f"-DLLAMA_{part}=OFF" for part in _LEFT_OUT]
    run(["cmake", "-S", llama_cpp_sources(), "-B", _BUILD, *switches])
    run(["cmake", "--build", _BUILD, "--target", "llama-server", "--parallel", str(jobs())])
