"""Rockling, driven by its own commands as an owner would."""

import json
import shutil
import sys
from pathlib import Path

import click

from bench.processes import Command, run
from bench.servers.base import CONTEXT, MODEL_NAME, LocalServer
from scripts.llama_cpp_build import CACHE

_PROGRAM = Path(sys.executable).with_name("rockling")


class Rockling(LocalServer):
    name = "rockling"

    def install(self, model: Path, threads: int) -> None:
        with self.running():
            self.call("import", model, "--name", MODEL_NAME)
            self.call("set", MODEL_NAME, f"context={CONTEXT}", f"threads={threads}")

    def version(self) -> str:
        return run([_PROGRAM, "--version"]).stdout.strip()

    def command(self) -> Command:
        return [_PROGRAM, "serve", "--port", str(self.port)]

    def environment(self) -> dict[str, str]:
        return {"ROCKLING_HOME": str(self.home), "ROCKLING_URL": self.url}

    def call(self, *arguments: str | Path) -> str:
        return run([_PROGRAM, *arguments], **self.environment()).stdout


def default_model(scratch: Path) -> Path:
    return converted("HuggingFaceTB/SmolLM2-135M-Instruct", scratch)


def converted(source: str, scratch: Path) -> Path:
    path = CACHE / "bench" / f"{Path(source).name}-Q4_0.gguf"
    if not path.exists():
        click.echo(f"Pulling {source} and converting it to Q4_0, once.", err=True)
        rockling = Rockling(scratch)
        with rockling.running():
            rockling.call("pull", source, "--name", MODEL_NAME, "--quant", "q4_0")
            shown = json.loads(rockling.call("show", MODEL_NAME, "--json"))
        shutil.move(shown["files"][0]["path"], path)
    return path
