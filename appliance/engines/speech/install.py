"""Putting the speech libraries' pinned wheels into the runtimes folder."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from appliance.core.children import run_module
from appliance.core.errors import SourceError, UnavailableError, UnsupportedError
from appliance.engines.libraries import InstallContext, pip
from appliance.engines.speech import runtime

REQUIREMENTS = Path(__file__).with_name(runtime.PINS)

_PROBE_SECONDS = 600


def install(version: str | None, copy: Path | None, context: InstallContext) -> Path:
    """`copy` is any one of the wheels, in a folder that has them all."""
    if version:
        raise UnsupportedError("The speech libraries' versions are pinned. Leave out --version.")
    target = runtime.folder()
    if runtime.stamp() and (target / runtime.PINS).read_bytes() == REQUIREMENTS.read_bytes():
        return target
    context.say(
        "Installing the speech libraries, about 350 MB. They have their own licences: Piper and "
        "parts of FFmpeg are under the GPL."
    )
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
        staged = Path(scratch, "new")
        unpack_wheels(staged, *(["--no-index", f"--find-links={copy.parent}"] if copy else []))
        if reason := run_module(runtime.__name__, staged, _PROBE_SECONDS):
            raise UnavailableError(f"The libraries do not load here, and were discarded:\n{reason}")
        shutil.copyfile(REQUIREMENTS, staged / runtime.PINS)
        os.sync()
        if target.exists():
            target.rename(Path(scratch, "old"))
        staged.rename(target)
    return target


def unpack_wheels(folder: Path, *options: str) -> None:
    """For this Python, even if pip runs on another. `options` are pip's, and may overrule that."""
    python = ".".join(map(str, sys.version_info[:2]))
    command = [*pip(), "install", "--quiet", "--no-cache-dir", "--no-compile", "--no-deps"]
    command += ["--only-binary=:all:", "--require-hashes", f"--requirement={REQUIREMENTS}"]
    command += [f"--python-version={python}", f"--target={folder}", *options]
    # pip unpacks into its temporary folder first, and a board may keep /tmp in its memory.
    environment = os.environ | {"TMPDIR": str(folder.parent)}
    ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment)
    if ended.returncode:
        last_lines = "\n".join(ended.stderr.decode(errors="replace").strip().splitlines()[-12:])
        raise SourceError(
            f"pip could not install the wheels for Python {python} on {platform.machine()}:\n"
            f"{last_lines}\nTry again. Or put those of {REQUIREMENTS} into one folder, and name "
            "any of them with --from FILE."
        )
