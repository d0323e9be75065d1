"""What Rockling's daemon costs by itself: at rest, with a large library, and while downloading."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import click
import httpx

from bench.errors import BenchError
from bench.processes import MB, cpu_seconds, rss
from bench.results import Figure, Results, Series
from bench.servers.base import loopback
from bench.servers.rockling import Rockling

_SETTLE_SECONDS = 3
_IDLE_SECONDS = 20
_MODELS = 200
_DISCOVERY_SECONDS = 600
_DOWNLOAD_BYTES = 2000 * MB

Readings = Iterator[tuple[str, str, list[float]]]  # Unit, meaning and samples.


def idle(daemon: Rockling, model: Path) -> Readings:
    yield "%", "of a core, no model loaded", [_idle_cpu(daemon)]
    yield "MB", "(RSS), no model loaded", [rss(daemon.process)]


def listing(daemon: Rockling, model: Path) -> Readings:
    _stock_library(daemon, model)
    owner = {"Authorization": f"Bearer {(daemon.home / 'admin.token').read_text().strip()}"}
    for path, headers in ("/v1/models", {}), ("/admin/api/models", owner):
        samples = [_get_ms(daemon.url + path, headers) for _ in range(20)]
        yield "ms", f"for `GET {path}`, {_MODELS} models", samples
    yield "%", f"of a core, {_MODELS} models", [_idle_cpu(daemon)]


def download(daemon: Rockling, model: Path) -> Readings:
    padded = daemon.home.parent / "served" / "big.gguf"
    padded.parent.mkdir()
    shutil.copyfile(model, padded)
    os.truncate(padded, max(_DOWNLOAD_BYTES, model.stat().st_size))
    time.sleep(_SETTLE_SECONDS)
    before = peak = daemon.process.memory_info().rss
    with _serving(padded) as url, ThreadPoolExecutor() as pool:
        pull = pool.submit(daemon.call, "pull", url)
        while not pull.done():
            peak = max(peak, daemon.process.memory_info().rss)
            time.sleep(0.01)
        pull.result()
    gigabytes = padded.stat().st_size / MB / 1000
    yield "MB", f"(RSS) added at the peak of a {gigabytes:.0f} GB pull", [(peak - before) / MB]


FOOTPRINTS: dict[str, Callable[[Rockling, Path], Readings]] = {
    "idle": idle,
    "list": listing,
    "download": download,
}


def measure_footprints(scenarios: Sequence[str], model: Path, scratch: Path) -> Results:
    """Each scenario gets a new daemon with an empty home."""
    results: Results = {}
    for scenario in scenarios:
        click.echo(f"The daemon alone: {scenario}", err=True)
        daemon = Rockling(scratch)
        try:
            with daemon.running():
                for unit, meaning, samples in FOOTPRINTS[scenario](daemon, model):
                    results[Figure(scenario, unit, meaning)] = {daemon.name: Series([samples])}
        except BenchError as error:
            results |= missing_footprints([scenario], error)
    return results


def missing_footprints(scenarios: Sequence[str], error: BenchError) -> Results:
    return {Figure(scenario, ""): {Rockling.name: Series(error=error)} for scenario in scenarios}


def _idle_cpu(daemon: Rockling) -> float:
    time.sleep(_SETTLE_SECONDS)
    before = cpu_seconds(daemon.process)
    time.sleep(_IDLE_SECONDS)
    if daemon.process.poll() is not None:
        raise BenchError("the daemon died while idle")
    return 100 * (cpu_seconds(daemon.process) - before) / _IDLE_SECONDS


def _stock_library(daemon: Rockling, model: Path) -> None:
    # Links cannot cross file systems, so they lead to a copy.
    original = shutil.copyfile(model, daemon.home.parent / "original.gguf")
    folder = daemon.home / "models"
    folder.mkdir(exist_ok=True)
    for number in range(_MODELS):
        (folder / f"model-{number:03}.gguf").hardlink_to(original)
    deadline = time.monotonic() + _DISCOVERY_SECONDS
    while (listed := len(json.loads(daemon.call("list", "--json")))) < _MODELS:
        if time.monotonic() > deadline:
            raise BenchError(f"it lists {listed} of {_MODELS} models after {_DISCOVERY_SECONDS} s")
        time.sleep(1)


def _get_ms(url: str, headers: dict[str, str]) -> float:
    sent = time.perf_counter()
    try:
        loopback.get(url, headers=headers).raise_for_status()
    except httpx.HTTPError as error:
        raise BenchError(f"GET {url}: {error}") from error
    return 1000 * (time.perf_counter() - sent)


class _QuietFiles(SimpleHTTPRequestHandler):
    def handle(self) -> None:
        with suppress(ConnectionError):  # A pull first peeks at the file, and hangs up.
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def _serving(file: Path) -> Iterator[str]:
    handler = partial(_QuietFiles, directory=str(file.parent))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{file.name}"
        finally:
            server.shutdown()
