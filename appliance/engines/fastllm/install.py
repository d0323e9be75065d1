"""Getting fastllm's CPU library: from its makers' wheel, from its source, or from a copy."""

import hashlib
import os
import platform
import shutil
import subprocess
import zipfile
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

from appliance.board.memory import memory
from appliance.core.children import run_module
from appliance.core.errors import (
    InvalidRequestError,
    SourceError,
    UnavailableError,
    UnsupportedError,
)
from appliance.core.home import Home
from appliance.core.units import MB
from appliance.engines.libraries import InstallContext, foreign, pip, stamp_of

VERSION = "1.9.0"
WHEEL_SHA256 = "2892bdf3eced49b5731abc1bac76244e029021212c0ce7bc60bce6b94cdb7245"
# No release has a wheel for ARM, or an sdist that is not obsolete.
REPOSITORY = "https://github.com/ztxz16/fastllm.git"
COMMIT = "d3aea32f809b8b89b152643a202068c35acffbf9"

_CPU_LIBRARY = "ftllm/libfastllm_tools-cpu.so"
# The wheel's library needs it, and looks for it in its own folder.
_NUMA = "libnuma.so.1"
_PROBE_SECONDS = 120
_MEMORY_PER_COMPILER = 2000 * MB
_OTHERWISE = "Or bring the library from elsewhere, and use --from FILE."


def library_path() -> Path:
    return Home.from_environment().runtimes / "fastllm" / "libfastllm_tools.so"


def library_stamp() -> str:
    """Empty if none is installed."""
    try:
        return stamp_of(library_path())
    except OSError:
        return ""


def unavailable_reason() -> str | None:
    missing = "its library is not installed; run `rockling engine install fastllm`"
    return None if library_stamp() else missing


def install(version: str | None, copy: Path | None, context: InstallContext) -> Path:
    if version:
        raise UnsupportedError("fastllm has no choice of version. Use --from FILE for another.")
    with context.placing(library_path()) as staged:
        # Not in /tmp, which a board may keep in its memory.
        with TemporaryDirectory(dir=staged.parent) as scratch:
            if copy:
                _take(copy, staged)
            elif platform.machine() == "x86_64":
                context.say(
                    f"Fetching the wheel of ftllm {VERSION}: 216 MB, of which 15 MB is kept."
                )
                _unpack(download_wheel(Path(scratch)), staged)
            else:
                _take(_build(Path(scratch), context), staged)
        _try_out(staged)
    return library_path()


def download_wheel(folder: Path) -> Path:
    _run(
        "Fetching the wheel",
        *pip(),
        *("download", "--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.11"),
        *("--platform=manylinux_2_31_x86_64", f"--dest={folder}", f"ftllm=={VERSION}"),
    )
    for wheel in folder.glob("*.whl"):
        with wheel.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == WHEEL_SHA256:
                return wheel
    raise SourceError(
        f"The wheel does not match the recorded digest, and was discarded. Try again. {_OTHERWISE}"
    )


def _take(copy: Path, staged: Path) -> None:
    if copy.suffix.lower() == ".whl":
        _unpack(copy, staged)
        return
    if problem := foreign(copy):
        raise InvalidRequestError(f"{problem}.")
    shutil.copyfile(copy, staged)
    if copy.with_name(_NUMA).is_file():
        shutil.copyfile(copy.with_name(_NUMA), staged.with_name(_NUMA))


def _unpack(wheel: Path, staged: Path) -> None:
    try:
        with zipfile.ZipFile(wheel) as archive:
            staged.write_bytes(archive.read(_CPU_LIBRARY))
            if f"ftllm/{_NUMA}" in archive.namelist():
                staged.with_name(_NUMA).write_bytes(archive.read(f"ftllm/{_NUMA}"))
    except (zipfile.BadZipFile, zlib.error, KeyError):
        raise InvalidRequestError(
            f"{wheel} is not a whole wheel with {_CPU_LIBRARY} in it. Download ftllm's again."
        ) from None
    if foreign(staged):
        raise InvalidRequestError(
            f"{wheel} is not for this {platform.machine()} machine. Leave out --from."
        )


def _build(folder: Path, context: InstallContext) -> Path:
    """Not by fastllm's own script, which runs 16 compilers and installs CUDA's packages."""
    _require("git", "cmake", "make", "c++", packages="git cmake make g++")
    source, build = folder / "source", folder / "build"
    context.say(f"Fetching fastllm's source from {REPOSITORY}")
    fetching, git = "Fetching the source", ("git", "-C", source)
    _run(fetching, "git", "init", "--quiet", source)
    _run(fetching, *git, "fetch", "--quiet", "--depth=1", REPOSITORY, COMMIT)
    _run(fetching, *git, "checkout", "--quiet", COMMIT)
    jobs = max(1, min(len(os.sched_getaffinity(0)), memory().available // _MEMORY_PER_COMPILER))
    context.say("Compiling it for this machine's processor, which takes a long time.")
    _run("Configuring", "cmake", "-S", source, "-B", build, "-DUSE_NUMAS=OFF")
    _run("Compiling", "cmake", "--build", build, "--target", "fastllm_tools", "-j", str(jobs))
    return build / "tools/ftllm/libfastllm_tools.so"


def _try_out(library: Path) -> None:
    """In a process of its own, since a build for another processor crashes as it loads."""
    if reason := run_module(f"{__package__}.native", library, _PROBE_SECONDS):
        reason = reason.replace(f"{library}: ", "")
        raise InvalidRequestError(
            f"The library cannot be used here: {reason}. Name a libfastllm_tools.so that was "
            "built for this machine, with --from FILE."
        )


def _require(*programs: str, packages: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        raise UnavailableError(
            f"This needs {' and '.join(missing)}. Run `sudo apt install {packages}`. {_OTHERWISE}"
        )


def _run(task: str, *command: str | Path) -> None:
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if result.returncode:
        last_lines = "\n".join(result.stderr.decode(errors="replace").strip().splitlines()[-12:])
        raise SourceError(f"{task} failed:\n{last_lines}\nTry again. {_OTHERWISE}")
