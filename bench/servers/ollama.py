"""Ollama, from the cache, the PATH or conda-forge."""

import shutil
from pathlib import Path

from bench.errors import UnavailableError
from bench.processes import Command, run
from bench.servers.base import CONTEXT, MODEL_NAME, LocalServer, announce_build, loopback
from scripts.llama_cpp_build import CACHE

_PREFIX = CACHE / "peers" / "ollama"

# Ollama's OpenAI routes take none of these, so they are built into the model.
_MODELFILE = """\
FROM "{model}"
PARAMETER num_ctx {context}
PARAMETER num_thread {threads}
PARAMETER num_gpu 0
PARAMETER repeat_penalty 1
"""


class Ollama(LocalServer):
    name = "ollama"
    health_path = "/api/version"

    def install(self, model: Path, threads: int) -> None:
        if not (program := find_ollama()):
            announce_build("Ollama", f"installing it from conda-forge in {_PREFIX} takes a minute")
        self._program = program or install_ollama()
        modelfile = self.home / "Modelfile"
        modelfile.write_text(_MODELFILE.format(model=model, context=CONTEXT, threads=threads))
        with self.running():
            run([self._program, "create", MODEL_NAME, "--file", modelfile], **self.environment())
            self._version: str = loopback.get(self.url + self.health_path).json()["version"]

    def version(self) -> str:
        return self._version

    def command(self) -> Command:
        return [self._program, "serve"]

    def environment(self) -> dict[str, str]:
        return {
            "HOME": str(self.home),
            "OLLAMA_MODELS": str(self.home / "models"),
            "OLLAMA_HOST": self.url,
            "OLLAMA_NO_CLOUD": "1",
        }


def find_ollama() -> Path | None:
    found = shutil.which(_PREFIX / "bin" / "ollama") or shutil.which("ollama")
    return Path(found) if found else None


def install_ollama() -> Path:
    if not shutil.which("micromamba"):
        raise UnavailableError("neither ollama nor micromamba, to install it, is on the PATH")
    run(["micromamba", "create", "--yes", "-p", _PREFIX, "-c", "conda-forge", "ollama=*=cpu*"])
    return _PREFIX / "bin" / "ollama"
