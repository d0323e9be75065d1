"""Apps from PyPI, each in an environment of its own that is made once per machine."""

import subprocess
import sys
from pathlib import Path

from scripts.llama_cpp_build import CACHE

LEFT_LOOPBACK = "would leave loopback"

_UV = [sys.executable, "-m", "uv"]


def python_with(package, version, without=()):
    """The command that runs the code after it there, and lets that reach only loopback."""
    prefix = CACHE / "apps" / f"{package}-{version}"
    python, done, excluded = prefix / "bin/python", prefix / "installed", prefix / "excluded.txt"
    if not done.exists():
        subprocess.run([*_UV, "venv", "--clear", "--python", sys.executable, prefix], check=True)
        excluded.write_text("\n".join(without))
        install = [*_UV, "pip", "install", "--python", python, "--excludes", excluded]
        subprocess.run([*install, f"{package}=={version}"], check=True, cwd=prefix)
        done.touch()
    return [python, "-I", Path(__file__).with_name("on_loopback.py")]
