"""Questions about programs and libraries, of any architecture."""

import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from scripts.deb.target import Target


def needed(files: Iterable[Path]) -> set[str]:
    return set(re.findall(r"\(NEEDED\).*\[(.+)\]", _read("--dynamic", files)))


def newest_glibc(files: Iterable[Path]) -> tuple[int, ...]:
    versions = re.findall(r"\bGLIBC_(\d[\d.]*)", _read("--version-info", files))
    return max(tuple(map(int, version.split("."))) for version in versions)


def strip(target: Target, files: Iterable[Path]) -> None:
    subprocess.run([target.tool("strip"), "--strip-unneeded", *files], check=True)


def _read(part: str, files: Iterable[Path]) -> str:
    return subprocess.check_output(["readelf", "--wide", part, *files], text=True)
