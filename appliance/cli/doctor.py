"""`rockling doctor`, and its report that an owner can paste in public."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import click
from msgspec import Struct

from appliance.board.findings import Finding
from appliance.cli import rockling
from appliance.cli.client import Client, segment
from appliance.cli.output import json_option, print_json, print_table, say
from appliance.cli.self_test import SelfTest
from appliance.cli.status import status_rows
from appliance.core.errors import RocklingError, UnsupportedError
from appliance.core.home import Home
from appliance.core.units import format_size
from appliance.settings.appliance import Config
from appliance.status.doctor import examine
from appliance.status.views import ModelDetails, StatusView

_TIMEOUT_SECONDS = 20

_ADDRESS = r"\w+://[^\s,]*[^\s,.]"
# Any path but the kernel's, which say nothing about the owner.
_PATH = r"(?<![\w/])/(?!(?:sys|proc|dev|run/rockling)/)[^\s,:'\"`]*[^\s,:'\"`.]"


@rockling.command()
@click.option(
    "--report",
    "model",
    metavar="MODEL",
    help="Also try this model, and print a report without private data.",
)
@click.option("--test-alert", is_flag=True, help="First post a test to `alert_url`.")
@json_option
def doctor(model: str | None, test_alert: bool, as_json: bool) -> None:
    """Check this machine, and say how to mend what is wrong. Exits with 1 on a failure."""
    if test_alert:
        Client().admin("POST", "/monitoring/test")
        say("The receiver has taken the test alert.", err=True)
    report = None if model is None else _make_report(Client(), model)
    findings = report.findings if report else _findings()
    if as_json:
        print_json(report or {"findings": findings})
    else:
        if report:
            print_table([], [*status_rows(report.status), ("Model", str(report.model))])
            say("")
        print_table([], _rows(findings))
    if any(finding.level == "failure" for finding in findings):
        sys.exit(1)


def _findings() -> list[Finding]:
    """The daemon's own if there is one, since its user and its sandbox are what count."""
    try:
        findings = Client(timeout_seconds=_TIMEOUT_SECONDS).admin("GET", "/doctor", list[Finding])
    except RocklingError as error:
        message = "The daemon gave no answer, so the checks ran as you, with default settings."
        absent = Finding("daemon", "warning", message, error.message)
        return [absent, *examine(Home.from_environment(), Config())]
    return [Finding("daemon", "ok", "The daemon answers, and ran the checks."), *findings]


def _rows(findings: list[Finding]) -> Iterator[tuple[str, str, str]]:
    for finding in findings:
        yield finding.level, finding.check, finding.message
        if finding.remedy:
            yield " ", " ", f"-> {finding.remedy}"


class ModelFacts(Struct):
    architecture: str | None
    parameters: int | None
    quant: str | None
    size: int
    engine: str | None
    context: int

    def __str__(self) -> str:
        parameters = self.parameters and f"{self.parameters / 1e6:.0f}M parameters"
        facts = (self.architecture, parameters, self.quant, format_size(self.size), self.engine)
        return ", ".join([*(fact for fact in facts if fact), f"context {self.context}"])


class DoctorReport(Struct):
    # Taken while the model was writing, if it got that far.
    status: StatusView
    model: ModelFacts
    findings: list[Finding]
    measurements: dict[str, float]


def _make_report(client: Client, name: str) -> DoctorReport:
    model = client.admin("GET", f"/models/{segment(name)}", ModelDetails)
    if model.task not in ("generate", None):
        raise UnsupportedError(f"{model.name} writes no text. Name a chat model: `rockling list`")
    self_test = SelfTest(client, model)
    outcomes = list(self_test.run())
    # Again, because only now is it known which engine could load it.
    model = client.admin("GET", f"/models/{segment(model.name)}", ModelDetails)
    return DoctorReport(
        status=self_test.busy_status or client.admin("GET", "/status", StatusView),
        model=ModelFacts(*(getattr(model, field) for field in ModelFacts.__struct_fields__)),
        findings=[_public(finding, model) for finding in (*_findings(), *outcomes)],
        measurements=self_test.measurements,
    )


def _public(finding: Finding, model: ModelDetails) -> Finding:
    if finding.level == "ok":  # These quote no error, and so name nothing.
        return finding
    home = Home.from_environment()
    # Whole, because a path with spaces in it has no end that a pattern could find.
    paths = {*(file.path for file in model.files), *map(str, (home.models, home.root, Path.home()))}
    known = [re.escape(path) + r"(?:/[^\s,:]*[^\s,:.])?" for path in paths if len(path) > 1]
    places = "|".join([_ADDRESS, *sorted(known, key=len, reverse=True), _PATH])

    def redacted(text: str) -> str:
        text = re.sub(places, "[hidden]", text)
        return re.sub(rf"(?<![\w-]){re.escape(model.name)}(?![\w-])", "MODEL", text)

    remedy = finding.remedy and redacted(finding.remedy)
    return Finding(finding.check, finding.level, redacted(finding.message), remedy)
