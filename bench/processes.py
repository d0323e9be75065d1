"""Running other programs, and weighing a process together with its descendants."""

import os
import shlex
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import getproxies

import psutil

from bench.errors import BenchError

Command = list[str | Path]

MB = 1_000_000
_GRACE_SECONDS = 30


def environment_with(settings: Mapping[str, str]) -> dict[str, str]:
    """The owner's own settings would skew a server, or point it at their real models."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("ROCKLING_", "OLLAMA_", "LLAMA_"))
    }
    unproxied = f"127.0.0.1,{getproxies().get('no', '')}".rstrip(",")
    return inherited | {"no_proxy": unproxied, "NO_PROXY": unproxied} | dict(settings)


def run(command: Command, **settings: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            env=environment_with(settings),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=True,
        )
    except OSError as error:
        raise BenchError(f"cannot run {command[0]}: {error.strerror}") from error
    except subprocess.CalledProcessError as error:
        reason = last_lines(error.stderr or error.stdout)
        raise BenchError(f"`{shlex.join(map(str, command))}` failed:\n{reason}") from error


@contextmanager
def busy_loop() -> Iterator[None]:
    """Another program, in a session of its own as a service would be, that takes one core."""
    with subprocess.Popen(["sh", "-c", "while :; do :; done"], start_new_session=True) as loop:
        try:
            yield
        finally:
            loop.kill()


def last_lines(output: str) -> str:
    return "\n".join(output.strip().splitlines()[-10:])


def terminate(process: psutil.Process) -> None:
    """Asks the process to stop, then kills whatever is left of it and its descendants."""
    family = _family(process)
    with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
        process.terminate()
        process.wait(_GRACE_SECONDS)
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()


def pss(process: psutil.Process) -> float:
    """Megabytes, with each shared page divided among those who share it."""
    return _total(process, lambda member: member.memory_full_info().pss) / MB


def rss(process: psutil.Process) -> float:
    return _total(process, lambda member: member.memory_info().rss) / MB


def cpu_seconds(process: psutil.Process) -> float:
    def spent(member: psutil.Process) -> float:
        times = member.cpu_times()
        return times.user + times.system + times.children_user + times.children_system

    return _total(process, spent)


def _total(process: psutil.Process, reading: Callable[[psutil.Process], float]) -> float:
    total = 0.0
    for member in _family(process):
        with suppress(psutil.NoSuchProcess):
            total += reading(member)
    return total


def _family(process: psutil.Process) -> list[psutil.Process]:
    try:
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []
