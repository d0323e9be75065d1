"""Which of Rockchip's libraries are installed. Nothing here loads one, so any process may ask."""

import functools
import mmap
import re
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from appliance.board.npu import driver
from appliance.board.soc import runs_rkllm, soc
from appliance.core.errors import UnavailableError
from appliance.core.home import Home, variable
from appliance.engines.libraries import foreign, stamp_of
from appliance.settings.model import RkllmVersion

VERSIONS: tuple[str, ...] = get_args(RkllmVersion)

_BANNER = re.compile(rb"RKLLM SDK \(version: (\d+\.\d+\.\d+\w*)")


@dataclass(frozen=True)
class Runtime:
    path: Path
    version: str | None
    # Why it cannot be used, as a clause without a full stop.
    problem: str | None = None
    # Tells a replaced file from the one before it.
    stamp: str = ""


def rkllm_path(version: str) -> Path:
    return Home.from_environment().runtimes / "rkllm" / version / "librkllmrt.so"


def rknn_path() -> Path:
    return Home.from_environment().runtimes / "rknn" / "librknnrt.so"


def installed() -> list[Runtime]:
    """The RKLLM libraries, newest first. One that the environment names stands for them all."""
    if named := variable("ROCKLING_RKLLM_LIB"):
        return [examine(Path(named).expanduser().absolute())]
    return [examine(path) for path in map(rkllm_path, reversed(VERSIONS)) if path.exists()]


def names() -> list[str]:
    usable = [f"rkllm {runtime.version}" for runtime in installed() if not runtime.problem]
    return [*usable, "rknn"] if rknn_path().exists() else usable


def choose(held: str) -> Runtime:
    """The library for a model: the version that it is held to, or else the newest."""
    runtimes = [runtime for runtime in installed() if not runtime.problem]
    if not runtimes:
        raise UnavailableError(f"rkllm cannot run here: {unavailable_reason()}.")
    if chosen := next((each for each in runtimes if held in ("auto", each.version)), None):
        return chosen
    remedy = (
        "Point ROCKLING_RKLLM_LIB at that version, or unset it"
        if variable("ROCKLING_RKLLM_LIB")
        else f"Run `rockling engine install rkllm --version {held}`"
    )
    raise UnavailableError(
        f"The model is held to RKLLM {held}, which is not installed. {remedy}, or let it go: "
        "rockling set MODEL rkllm_version=auto"
    )


def release(version: str) -> tuple[int, ...]:
    """For comparing. A beta counts as its release."""
    return tuple(map(int, re.findall(r"[0-9]{1,4}", version)[:3]))


def saves_recurrent(version: str) -> bool:
    return release(version) >= (1, 3, 1)


def way_to(version: str) -> str:
    """A sentence on how to run a file that needs this runtime."""
    if version not in VERSIONS:
        return (
            f"This Rockling cannot use RKLLM {version}: upgrade it, or pull a build made with "
            f"toolkit {VERSIONS[-1]} or earlier."
        )
    return (
        f"Run `rockling engine install rkllm --version {version}`, and check the model's "
        "`rkllm_version` setting."
    )


def unavailable_reason() -> str | None:
    chip, runtimes = soc(), installed()
    if chip and not runs_rkllm(chip):
        return f"RKLLM does not support the NPU of the {chip}; use GGUF models"
    if chip and driver() == "rocket":
        return "the kernel has mainline's rocket driver; boot a vendor kernel, which has rknpu"
    if runtimes:
        return runtimes[0].problem if all(runtime.problem for runtime in runtimes) else None
    if chip is None:  # A container may hide the chip, so an installed library gets its chance.
        return "this machine has no Rockchip NPU"
    return "Rockchip's runtime is not installed; run `rockling engine install rkllm`"


def examine(path: Path) -> Runtime:
    """One file name covers incompatible ABIs, and only a banner in the bytes tells them apart."""
    try:
        return _examine(path, stamp_of(path))
    except OSError as error:
        return Runtime(path, None, f"{path} cannot be read ({error.strerror}); check the path")


@functools.lru_cache(maxsize=16)
def _examine(path: Path, stamp: str) -> Runtime:
    version = _banner(path)
    remedy = "run `rockling engine install rkllm`"
    if version and version not in VERSIONS:
        known = ", ".join(VERSIONS)
        return Runtime(path, version, f"{path} is RKLLM {version}, not one of {known}; {remedy}")
    if problem := foreign(path):
        return Runtime(path, version, problem)
    problem = None if version else f"{path} has no RKLLM version banner; {remedy}"
    return Runtime(path, version, problem, stamp)


def _banner(path: Path) -> str | None:
    if not path.stat().st_size:
        return None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        versions = _BANNER.findall(content)
    return versions[0][:32].decode() if versions else None
