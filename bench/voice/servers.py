"""Starting Rockling's Wyoming server, and the two peers on the very same files."""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from bench.errors import BenchError
from bench.processes import environment_with, last_lines, run, terminate
from bench.servers.base import announce_build, free_port
from bench.servers.rockling import Rockling
from scripts.llama_cpp_build import CACHE

PEERS = ("wyoming-faster-whisper==3.8.1", "wyoming-piper==2.5.2")

_PREFIX = CACHE / "peers" / "-".join(PEERS).replace("==", "-")
_PYTHON = _PREFIX / "bin/python"
_START_SECONDS = 180


class Ports(NamedTuple):
    hearing: int
    speaking: int


def equip(rockling: Rockling, whisper: str, voice: str, threads: int) -> Ports:
    rockling.call("config", f"wyoming_port={(port := free_port())}")
    rockling.call("engine", "install", "speech")
    for name, source in (("ear", whisper), ("mouth", voice)):
        rockling.call("pull", source, "--name", name)
        rockling.call("set", name, f"threads={threads}")
    _await_port(port, rockling.process, rockling.home / "server.log")
    return Ports(port, port)


@contextmanager
def peers(rockling: Rockling, threads: int) -> Iterator[Ports]:
    """With the settings that wyoming-faster-whisper chooses on a board."""
    _install_peers()
    ear, mouth = (
        Path(json.loads(rockling.call("show", name, "--json"))["files"][0]["path"])
        for name in ("ear", "mouth")
    )
    whisper = ["--model", str(ear.parent), "--stt-library", "faster-whisper", "--language", "en"]
    whisper += ["--compute-type", "int8", "--beam-size", "1", "--cpu-threads", str(threads)]
    with (
        _running("wyoming_faster_whisper", whisper, rockling.home) as hearing,
        _running("wyoming_piper", ["--voice", str(mouth)], rockling.home) as speaking,
    ):
        yield Ports(hearing, speaking)


def _install_peers() -> None:
    if not (done := _PREFIX / "installed").exists():
        announce_build("the Wyoming peers", "500 MB of wheels")
        uv = [sys.executable, "-m", "uv"]
        run([*uv, "venv", "--clear", "--python", sys.executable, _PREFIX])
        run([*uv, "pip", "install", "--python", _PYTHON, *PEERS])
        done.touch()


@contextmanager
def _running(module: str, options: list[str], scratch: Path) -> Iterator[int]:
    port, log = free_port(), scratch / f"{module}.log"
    place = ["--uri", f"tcp://127.0.0.1:{port}", "--data-dir", str(scratch)]
    environment = environment_with({"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"})
    with log.open("wb") as output:
        process = psutil.Popen(
            [_PYTHON, "-I", "-m", module, *place, *options],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        _await_port(port, process, log)
        yield port
    finally:
        terminate(process)


def _await_port(port: int, process: psutil.Popen, log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise BenchError(f"nothing came to listen:\n{last_lines(log.read_text(errors='replace'))}")
