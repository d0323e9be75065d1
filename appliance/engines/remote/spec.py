"""What the daemon knows of this engine."""

import math

from msgspec.structs import replace

from appliance.engines.protocol import Load
from appliance.engines.remote.discovery import is_up
from appliance.engines.spec import EngineSpec, LoadEstimate, ModelFileInfo
from appliance.settings.model import Replying, Sampling, names_in


def _estimate(load: Load, file: ModelFileInfo, _total_memory: int) -> LoadEstimate:
    return LoadEstimate(replace(load, remote=file.remote), 0)


# The server has the template.
_FOR_TEMPLATES = {"template", "short_tools", "overflow", "adapter"}

SPEC = EngineSpec(
    name="remote",
    tasks=frozenset({"generate", "embed", "rerank"}),
    formats=frozenset({"remote"}),
    settings=names_in(Sampling, Replying) - _FOR_TEMPLATES | {"context", "parallel"},
    module=f"{__package__}.worker",
    own_worker=True,
    unavailable_reason=lambda: None,
    estimate=_estimate,
    weights_per_second=math.inf,
    device=None,
    is_reachable=is_up,
    abilities=frozenset({"batching", "echo", "grammar", "logit_bias", "logprobs"}),
)
