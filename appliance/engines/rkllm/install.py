"""Fetching Rockchip's libraries, or taking the owner's copy of one, into the runtimes folder."""

import hashlib
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from appliance.core.errors import (
    InvalidRequestError,
    ModelNotFoundError,
    SourceError,
    UnsupportedError,
)
from appliance.core.home import variable
from appliance.engines.libraries import InstallContext, foreign
from appliance.engines.rkllm import runtimes

DEFAULT_VERSION = "1.3.1"
ORIGIN = "https://raw.githubusercontent.com/airockchip"


class Release(NamedTuple):
    address: str
    sha256: str | None = None
    git_blob: str | None = None

    def matches(self, path: Path) -> bool:
        content = path.read_bytes()
        if self.sha256:
            return hashlib.sha256(content).hexdigest() == self.sha256
        return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest() == self.git_blob


def _rkllm_address(version: str) -> str:
    return f"rknn-llm/release-v{version}/rkllm-runtime/Linux/librkllm_api/aarch64/librkllmrt.so"


RKLLM = {
    "1.2.1": Release(_rkllm_address("1.2.1"), git_blob="6b9439d59f2fe4bb8ef5ee2b09c102f1bf993da9"),
    "1.2.2": Release(_rkllm_address("1.2.2"), git_blob="8ed9cca16f8d5ad8f7cdd7d393de6561182b3395"),
    "1.2.3": Release(
        _rkllm_address("1.2.3"), "bbcf28a8666b9fbf7361d6aad892b957920f6ea92400c074899b48f4c5b2c96f"
    ),
    "1.3.0": Release(
        _rkllm_address("1.3.0"), "6a9e4fc5324c68921c3a900340361e107af7599fe34dc8fa7759b2c5ae22a6e6"
    ),
    "1.3.1": Release(
        _rkllm_address("1.3.1"), "f25e9b099db08aaacd0a3ac62b4697d3951d6ae61ae41ea09f6702cfa89eb32c"
    ),
}
DEFAULT_RKNN = "2.3.2"
RKNN = {
    "2.3.2": Release(
        "rknn-llm/release-v1.2.3/examples/multimodal_model_demo/deploy/3rdparty/librknnrt/Linux/"
        "librknn_api/aarch64/librknnrt.so",
        "d31fc19c85b85f6091b2bd0f6af9d962d5264a4e410bfb536402ec92bac738e8",
    ),
    "2.5.0": Release(
        "rknn-toolkit2/2c723177a94fac65cbc036d722907ddbc91980cf/rknpu2/runtime/Linux/librknn_api/"
        "aarch64/librknnrt.so",
        "4b6cc575bedf8952b13db4b1190fa3b3d2ac213f00be774ff6ccd19d651970c0",
    ),
}


def install_rkllm(version: str | None, copy: Path | None, context: InstallContext) -> Path:
    if version and version not in runtimes.VERSIONS:
        known = ", ".join(runtimes.VERSIONS)
        raise UnsupportedError(f"Rockling cannot use RKLLM {version[:40]}. Choose from: {known}.")
    if variable("ROCKLING_RKLLM_LIB"):
        context.say("ROCKLING_RKLLM_LIB is set, and takes this library's place until you unset it.")
    if copy:
        found = runtimes.examine(copy)
        if found.problem or not found.version:
            raise InvalidRequestError(f"{found.problem}.")
        if version not in (None, found.version):
            raise InvalidRequestError(
                f"{copy} is RKLLM {found.version}, not {version}. Leave out --version."
            )
        return _take(copy, [RKLLM[found.version]], runtimes.rkllm_path(found.version), context)
    version = version or DEFAULT_VERSION
    return _download(RKLLM[version], runtimes.rkllm_path(version), context)


def install_rknn(version: str | None, copy: Path | None, context: InstallContext) -> Path:
    if version and version not in RKNN:
        known = ", ".join(RKNN)
        raise UnsupportedError(f"RKNN {version[:40]} is not offered. Choose from: {known}.")
    if copy is None:
        context.say("This library is under Rockchip's RKNN SDK licence, not Rockling's.")
        return _download(RKNN[version or DEFAULT_RKNN], runtimes.rknn_path(), context)
    if problem := foreign(copy):
        raise InvalidRequestError(f"{problem}.")
    if b"rknn_inputs_set" not in copy.read_bytes():
        raise InvalidRequestError(f"{copy} is not the RKNN runtime. Name a librknnrt.so.")
    return _take(copy, RKNN.values(), runtimes.rknn_path(), context)


def _take(copy: Path, releases: Iterable[Release], target: Path, context: InstallContext) -> Path:
    if not any(release.matches(copy) for release in releases):
        context.say(
            f"Warning: {copy} differs from Rockchip's release. It is installed as you asked."
        )
    with context.placing(target) as staged:
        shutil.copyfile(copy, staged)
    return target


def _download(release: Release, target: Path, context: InstallContext) -> Path:
    if target.exists() and release.matches(target):
        return target
    with context.placing(target) as staged:
        try:
            context.fetch(f"{ORIGIN}/{release.address}", staged)
        except (SourceError, ModelNotFoundError) as error:
            raise SourceError(f"{error.message} Or copy it here, and use --from FILE.") from None
        if not release.matches(staged):
            raise SourceError(
                f"What arrived as {target.name} does not match the recorded digest, and was "
                "discarded. Try again, or check a copy yourself and use --from FILE."
            )
        if problem := foreign(staged):
            raise UnsupportedError(f"{problem.replace(str(staged), target.name)}.")
    return target
