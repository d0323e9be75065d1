"""The report of `rockling doctor --report`, which an owner can paste in public."""

import re
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from appliance.board.findings import Finding
from appliance.cli.client import Client, segment
from appliance.cli.self_test import SelfTest
from appliance.core.errors import UnsupportedError
from appliance.core.home import Home
from appliance.core.units import format_size
from appliance.status.views import ModelDetails, StatusView

_ADDRESS = r"\w+://[^\s,]*[^\s,.]"
# Any path but the kernel's, which say nothing about the owner.
_PATH = r"(?<![\w/])/(?!(?:sys|proc|dev|run/rockling)/)[^\s,:'\"`]*[^\s,:'\"`.]"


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


def make_report(client: Client, name: str, examine: Callable[[], list[Finding]]) -> DoctorReport:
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
        findings=[_public(finding, model) for finding in (*examine(), *outcomes)],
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
