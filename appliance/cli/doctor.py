"""`rockling doctor`."""

import sys
from collections.abc import Iterable

import click

from appliance.board.findings import Finding
from appliance.cli.client import Client
from appliance.cli.output import json_option, print_json, print_table, say
from appliance.cli.report import make_report
from appliance.cli.status import status_rows
from appliance.core.errors import RocklingError
from appliance.core.home import Home
from appliance.settings.appliance import Config
from appliance.status.doctor import examine

_PATIENCE_SECONDS = 20


@click.command()
@click.option(
    "--report",
    "model",
    metavar="MODEL",
    help="Also try this model, and print a report without private data.",
)
@json_option
def doctor(model: str | None, as_json: bool) -> None:
    """Check this machine, and say how to mend what is wrong. Exits with 1 on a failure."""
    if model is None:
        findings = _findings()
        if as_json:
            print_json({"findings": findings})
        else:
            _print(findings)
    else:
        report = make_report(Client(), model, _findings)
        findings = report.findings
        if as_json:
            print_json(report)
        else:
            print_table([], [*status_rows(report.status), ("Model", str(report.model))])
            say("")
            _print(findings)
    if any(finding.level == "failure" for finding in findings):
        sys.exit(1)


def _findings() -> list[Finding]:
    """The daemon's own if there is one, since its user and its sandbox are what count."""
    try:
        findings = Client(patience=_PATIENCE_SECONDS).admin("GET", "/doctor", list[Finding])
    except RocklingError as error:
        message = "The daemon gave no answer, so the checks ran as you, with default settings."
        absent = Finding("daemon", "warning", message, error.message)
        return [absent, *examine(Home.from_environment(), Config())]
    return [Finding("daemon", "ok", "The daemon answers, and ran the checks."), *findings]


def _print(findings: Iterable[Finding]) -> None:
    rows: list[tuple[str, str, str]] = []
    for finding in findings:
        rows.append((finding.level, finding.check, finding.message))
        if finding.remedy:
            rows.append((" ", " ", f"-> {finding.remedy}"))
    print_table([], rows)


COMMANDS = [doctor]
