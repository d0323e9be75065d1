"""The owner's back ends in the runtimes folder. Nothing here loads one, so any process may ask."""

import importlib.metadata
import re
import shutil
from pathlib import Path

from appliance.core.children import run_module
from appliance.core.errors import InvalidRequestError
from appliance.core.home import Home
from appliance.engines.libraries import InstallContext, foreign
from appliance.settings.model import BACKEND_NAME, NO_BACKEND

_FILE_NAME = re.compile(rf"(?:lib)?(?:ggml-)?({BACKEND_NAME})\.so[.0-9]*")
_PROBE_SECONDS = 60


def path_of(name: str) -> Path:
    return Home.from_environment().runtimes / "ggml" / f"libggml-{name}.so"


def installed() -> list[str]:
    pattern = path_of("*")
    return sorted(filter(None, map(_name_of, pattern.parent.glob(pattern.name))))


def install(version: str | None, copy: Path | None, context: InstallContext) -> Path:
    if version or not copy:
        raise InvalidRequestError(
            "A ggml back end is not downloaded, so it takes --from FILE and no --version. "
            f"{how_to_build()}"
        )
    if problem := foreign(copy):
        raise InvalidRequestError(f"{problem}.")
    if not (name := _name_of(copy)):
        raise InvalidRequestError(
            f"A back end is named after its file, and {copy.name} gives no name. Call it "
            "libggml-NAME.so, such as libggml-rocket.so."
        )
    with context.placing(target := path_of(name)) as staged:
        shutil.copyfile(copy, staged)
        if reason := run_module(f"{__package__}.backend", staged, _PROBE_SECONDS):
            reason = reason.splitlines()[-1].replace(str(staged), copy.name)
            raise InvalidRequestError(f"{copy} cannot be used here: {reason}. {how_to_build()}")
    context.say(f"To have a model use it: rockling set MODEL backend={name}")
    return target


def how_to_build() -> str:
    """ggml's interface changes from one release to the next, often without a new number."""
    host = importlib.metadata.distribution("llama-cpp-python")
    return (
        f"Build one from the ggml headers in llama-cpp-python {host.version}'s source package "
        f'and the libraries in {host.locate_file("llama_cpp/lib")}: see "GGUF on the NPU" in '
        "the manual's Engines."
    )


def _name_of(file: Path) -> str | None:
    match = _FILE_NAME.fullmatch(file.name.lower())
    return match[1] if match and match[1] != NO_BACKEND else None
