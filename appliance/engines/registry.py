"""The engines that Rockling has."""

from importlib import import_module

from appliance.core.errors import InvalidRequestError
from appliance.engines.spec import EngineSpec

# Best first. Each is a package here whose `spec` module has a `SPEC`.
_PACKAGES = ["rkllm", "ggml", "llamacpp", "fastllm", "speech", "remote"]
ENGINES: list[EngineSpec] = [import_module(f"{__package__}.{name}.spec").SPEC for name in _PACKAGES]


def spec_of(name: str) -> EngineSpec:
    return next(spec for spec in ENGINES if spec.name == name)


def keeps_checkpoints(name: str | None) -> bool:
    """Whether that engine runs safetensors as they are, so that nothing is converted for it."""
    return any(spec.name == name and "safetensors" in spec.formats for spec in ENGINES)


def runnable_formats() -> frozenset[str]:
    return frozenset().union(*(spec.formats for spec in ENGINES if not spec.unavailable_reason()))


def check_engine(name: str) -> None:
    names = ["auto", *(spec.name for spec in ENGINES)]
    if name not in names:
        raise InvalidRequestError(
            f"There is no engine {name[:80]!r}. Choose from: {', '.join(names)}.", param="engine"
        )
