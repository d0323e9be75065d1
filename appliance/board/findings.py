"""What a health check is given, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from appliance.core.home import Home

# A failure keeps something from working. A warning makes it slow or fragile.
Level = Literal["ok", "warning", "failure"]
LEVELS: tuple[Level, ...] = get_args(Level)


@dataclass(frozen=True)
class CheckContext:
    """What the checks cannot learn from the kernel."""

    home: Home
    raise_clocks: bool
    # The versions of the RKLLM runtime that are ready. Raises RocklingError for an unusable one.
    runtimes: Callable[[], list[str]]
    has_back_end: bool = False
    # Whether another program has lately used the NPU. None if no daemon or no model cares.
    npu_is_shared: bool | None = None


class Verdict(NamedTuple):
    level: Level
    message: str
    remedy: str | None = None


class Finding(Struct):
    check: str
    level: Level
    message: str
    remedy: str | None = None
    # Tells apart the findings of one check, such as by their model.
    subject: str | None = None
