"""What the daemon knows of this engine."""

from msgspec.structs import replace

from appliance.engines.protocol import Load
from appliance.engines.remote.discovery import is_up
from appliance.engines.spec import EngineSpec, LoadEstimate, ModelFileInfo


def _fit(load: Load, file: ModelFileInfo, _total_memory: int) -> LoadEstimate:
    return LoadEstimate(replace(load, remote=file.remote), 0)


async def _answers(load: Load) -> bool:
    assert load.remote
    return await is_up(load.remote)


SPEC = EngineSpec(
    name="remote",
    formats=frozenset({"remote"}),
    module=f"{__package__}.worker",
    own_worker=True,
    unavailable_reason=lambda: None,
    fit=_fit,
    device=None,
    answers=_answers,
    abilities=frozenset({"batching", "echo", "grammar", "logit_bias", "logprobs"}),
)
