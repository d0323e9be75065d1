"""A whole run: of servers started on this machine, or of one that is running elsewhere."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from bench.client import Endpoint
from bench.errors import BenchError, UnavailableError
from bench.footprint import FOOTPRINTS, measure_footprints, missing_footprints
from bench.random_model import write_random_model
from bench.report import Report, this_machine
from bench.results import Results
from bench.rounds import Comparison
from bench.scenarios import SCENARIOS, Scenario
from bench.servers.base import CONTEXT, LocalServer, RemoteServer, Server
from bench.servers.rockling import Rockling, default_model
from scripts.llama_cpp_build import CACHE

RANDOM_MODEL = "random-1.5b"


@dataclass(frozen=True)
class Plan:
    names: Sequence[str]
    rounds: int
    seed: int

    @property
    def scenarios(self) -> list[Scenario]:
        return [scenario for scenario in SCENARIOS if scenario.figure.scenario in self.names]

    @property
    def footprints(self) -> list[str]:
        return [name for name in FOOTPRINTS if name in self.names]

    def compare(self, servers: Sequence[Server]) -> Results:
        return Comparison(servers, self.scenarios).run(self.rounds, self.seed)

    def __str__(self) -> str:
        fewer = [
            f"`{scenario.figure.scenario}` {scenario.max_rounds}"
            for scenario in self.scenarios
            if not scenario.runs_in(self.rounds - 1)
        ]
        exceptions = f" ({', '.join(fewer)})" if fewer else ""
        return f"{self.rounds}{exceptions}, seed {self.seed}"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    # Not in /tmp, which may be held in memory: Rockling's cache and a 2 GB download land here.
    folder = CACHE / "bench"
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="run-", dir=folder) as temporary:
        yield Path(temporary)


def measure_remote(plan: Plan, endpoint: Endpoint) -> Report:
    setup = {"Server": endpoint.url, "Model": endpoint.model, "Client": this_machine()}
    return Report(
        setup | {"Rounds": str(plan)},
        plan.compare([RemoteServer(endpoint.model, endpoint)]),
        missing_footprints(plan.footprints, UnavailableError("it needs a daemon of its own")),
    )


def measure_local(
    plan: Plan, kinds: Sequence[type[LocalServer]], wanted: str | None, threads: int
) -> Report:
    with scratch_folder() as scratch:
        model = _model(wanted, scratch)
        report = Report(
            {
                "Machine": this_machine(),
                "Model": f"{model.name}, {threads} threads, context {CONTEXT:,}, temperature 0",
                "Rounds": str(plan),
            }
        )
        servers = [kind(scratch) for kind in kinds if plan.scenarios or kind is Rockling]
        ready = [server for server in servers if _install(server, model, threads, report)]
        if not ready:
            raise BenchError("There is no server to run these scenarios on.")
        report.compared = plan.compare(ready)
        if Rockling in kinds:
            report.footprints = measure_footprints(plan.footprints, model, scratch)
    return report


def _model(wanted: str | None, scratch: Path) -> Path:
    if wanted == RANDOM_MODEL:
        path = scratch / f"{RANDOM_MODEL}-Q4_0.gguf"
        write_random_model(path, default_model(scratch), CONTEXT)
        return path
    if wanted and not Path(wanted).is_file():
        raise BenchError(f"There is no file {wanted}. Give a GGUF file, or {RANDOM_MODEL}.")
    return Path(wanted).resolve() if wanted else default_model(scratch)


def _install(server: LocalServer, model: Path, threads: int, report: Report) -> bool:
    """A run can do without a peer, but not without Rockling."""
    try:
        server.install(model, threads)
    except BenchError as error:
        if isinstance(server, Rockling):
            raise
        click.echo(f"Leaving out {server.name}: {error}", err=True)
        report.setup[server.name] = f"left out: {error}"
        return False
    report.setup[server.name] = server.version()
    return True
