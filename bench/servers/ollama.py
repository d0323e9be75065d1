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
        self._program = _obtain()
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


def _obtain() -> Path:
    cached = _PREFIX / "bin" / "ollama"
    if found := shutil.which(cached) or shutil.which("ollama"):
        return Path(found)
    if not shutil.which("micromamba"):
        raise UnavailableError("neither ollama nor micromamba, to install it, is on the PATH")
    announce_build("Ollama", f"installing it from conda-forge in {_PREFIX} takes about a minute")
    run(["micromamba", "create", "--yes", "-p", _PREFIX, "-c", "conda-forge", "ollama=*=cpu*"])
    return cached
