"""Compile llama-cpp-python once per machine, and print where its wheel lies.

Runs before anything is installed, so it needs only the standard library and pip.
"""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rockling"
CMAKE_ARGS = f"-DGGML_RPC=ON {os.environ.get('CMAKE_ARGS', '')}".strip()
_PINS = (Path(__file__).parent.parent / "requirements.txt").read_text()
VERSION: str = re.findall(r"^llama-cpp-python==(\S+)", _PINS, re.MULTILINE)[0]


def build_key() -> str:
    """The build uses every instruction this processor has, so it is good for no other."""
    cpuinfo = Path("/proc/cpuinfo").read_text()
    features = re.findall(r"^(?:flags|Features)\s*:(.*)", cpuinfo, re.MULTILINE)[:1]
    recipe = repr((CMAKE_ARGS, platform.machine(), features))
    return f"{VERSION}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"


def wheel() -> Path:
    folder = CACHE / "wheels" / build_key()
    if not any(folder.glob("*.whl")):
        _compile(folder)
    return next(folder.glob("*.whl"))


def sources() -> Path:
    """llama-cpp-python's source package, with llama.cpp under vendor/. It is downloaded once."""
    folder = CACHE / "sources" / f"llama_cpp_python-{VERSION}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        package = ["--no-binary", "llama-cpp-python", f"llama-cpp-python=={VERSION}"]
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            subprocess.run([*pip, "--dest", scratch, *package], check=True)
            subprocess.run(["tar", "-xof", f"{folder.name}.tar.gz"], cwd=scratch, check=True)
            Path(scratch, folder.name).rename(folder)
    return folder


def jobs() -> int:
    """A compiler can take a gigabyte, and a small board has more cores than gigabytes."""
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 30
    return max(1, min(len(os.sched_getaffinity(0)), gigabytes))


def _compile(folder: Path) -> None:
    if not (os.environ.get("CXX") or shutil.which("c++")):
        sys.exit("llama.cpp needs a C++ compiler. On Debian: sudo apt install build-essential")
    print(
        f"Compiling llama.cpp (llama-cpp-python {VERSION}) with {jobs()} jobs. That takes about "
        f"{max(2, 16 // jobs())} minutes on a PC and longer on a board, once: the result is kept "
        f"in {folder}.",
        file=sys.stderr,
    )
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"CMAKE_ARGS": CMAKE_ARGS, "CMAKE_BUILD_PARALLEL_LEVEL": str(jobs())}
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-cache-dir"]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        command = [*pip, "--wheel-dir", scratch, f"llama-cpp-python=={VERSION}"]
        if subprocess.run(command, env=os.environ | settings, stdout=sys.stderr).returncode:
            sys.exit("llama.cpp did not compile; the compiler's reason is above.")
        for built in Path(scratch).glob("*.whl"):
            built.rename(folder / built.name)


if __name__ == "__main__":
    print(wheel())
