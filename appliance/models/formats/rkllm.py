"""What can be learnt about an RKLLM file, whose metadata only the NPU runtime can read."""

from pathlib import Path

from appliance.errors import BadModelError
from appliance.models.formats.findings import Findings
from appliance.units import MB


def inspect_rkllm(path: Path) -> Findings:
    if path.stat().st_size < MB:
        raise BadModelError(f"{path.name} is truncated. Copy or download it again.")
    return Findings(format="rkllm", kind="chat")
