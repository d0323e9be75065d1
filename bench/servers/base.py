"""What the benchmark needs of a server: one that runs elsewhere, or one that it runs itself."""

import os
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import click
import httpx
import psutil

from bench.client import Endpoint
from bench.errors import BenchError, UnavailableError
from bench.processes import Command, environment_with, last_lines, terminate

CONTEXT = 8192
MODEL_NAME = "bench"
_START_SECONDS = 120


@dataclass(frozen=True)
class RemoteServer:
    name: str
    endpoint: Endpoint

    def running(self) -> AbstractContextManager[None]:
        return nullcontext()


class LocalServer(ABC):
    """Listens on a free loopback port, and keeps all its state in a folder of its own."""

    name: str
    health_path = "/health"
    port: int
    process: psutil.Popen

    def __init__(self, scratch: Path) -> None:
        self.home = Path(tempfile.mkdtemp(prefix=f"{self.name}-", dir=scratch))

    @abstractmethod
    def install(self, model: Path, threads: int) -> None:
        """Obtains the program if need be, and sets it up to serve the model as MODEL_NAME."""

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def command(self) -> Command: ...

    def environment(self) -> dict[str, str]:
        return {}

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.url, MODEL_NAME)

    @contextmanager
    def running(self) -> Iterator[None]:
        self._spawn()
        try:
            self._await_health()
            yield
        finally:
            terminate(self.process)

    def restart(self) -> float:
        """Returns the clock's reading at the moment of the new start."""
        terminate(self.process)
        started = time.perf_counter()
        self._spawn()
        self._await_health()
        return started

    @property
    def _log(self) -> Path:
        return self.home / "server.log"

    def _spawn(self) -> None:
        self.port = free_port()
        with self._log.open("wb") as log:
            self.process = psutil.Popen(
                [str(word) for word in self.command()],
                env=environment_with(self.environment()),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _await_health(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if loopback.get(self.url + self.health_path).is_success:
                    return
            time.sleep(0.02)
        log = last_lines(self._log.read_text(errors="replace"))
        raise BenchError(f"{self.name} did not start:\n{log}")


Server = LocalServer | RemoteServer

# Made once, because making a client takes longer than most of the requests timed with it.
loopback = httpx.Client(trust_env=False, timeout=60)


def announce_build(peer: str, work: str) -> None:
    if os.environ.get("CI"):
        raise UnavailableError(f"{peer} is not in the cache, and peers are never built in CI")
    click.echo(f"Getting {peer}, once: {work}.", err=True)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
