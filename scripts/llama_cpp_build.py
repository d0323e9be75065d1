"""Compile llama-cpp-python once per machine, and print where its wheel lies.

`make deb` imports this without Rockling's dependencies, so it uses only the standard library.
"""

import fcntl
import hashlib
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rockling"
CMAKE_ARGS = f"-DGGML_RPC=ON {os.environ.get('CMAKE_ARGS', '')}".strip()
CMAKE_INCLUDE = Path(__file__).with_name("llama_cpp.cmake")
_CHECKOUT = Path(__file__).parents[1]
_PINS = (_CHECKOUT / "requirements.txt").read_text()
VERSION: str = re.findall(r"^llama-cpp-python==(\S+)", _PINS, re.MULTILINE)[0]


def build_key() -> str:
    """The build uses every instruction this processor has, so it is good for no other."""
    cpuinfo = Path("/proc/cpuinfo").read_text()
    features = re.findall(r"^(?:flags|Features)\s*:(.*)", cpuinfo, re.MULTILINE)[:1]
    recipe = repr((CMAKE_ARGS, CMAKE_INCLUDE.read_text(), platform.machine(), features))
    return f"{VERSION}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"


def wheel() -> Path:
    folder = CACHE / "wheels" / build_key()
    if not any(folder.glob("*.whl")):
        _build(folder)
    return next(folder.glob("*.whl"))


def sources() -> Path:
    """llama-cpp-python's source package, with llama.cpp under vendor/. It is downloaded once."""
    folder = CACHE / "sources" / f"llama_cpp_python-{VERSION}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name("download.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Tests run side by side, and several need it.
        if not folder.exists():
            _download(folder)
    return folder


def jobs() -> int:
    """A compiler can take a gigabyte, and a small board has more cores than gigabytes."""
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 30
    return max(1, min(len(os.sched_getaffinity(0)), gigabytes))


def _download(folder: Path) -> None:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
    package = ["--no-binary", "llama-cpp-python", f"llama-cpp-python=={VERSION}"]
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        subprocess.run([*pip, "--dest", scratch, *package], check=True)
        subprocess.run(["tar", "-xof", f"{folder.name}.tar.gz"], cwd=scratch, check=True)
        Path(scratch, folder.name).rename(folder)


def _build(folder: Path) -> None:
    """Only a wheel that has computed a batch correctly gets into `folder`."""
    if not (os.environ.get("CXX") or shutil.which("c++")):
        sys.exit("llama.cpp needs a C++ compiler. On Debian: sudo apt install build-essential")
    print(
        f"Compiling llama.cpp (llama-cpp-python {VERSION}) with {jobs()} jobs. That takes about "
        f"{max(2, 9 // jobs())} minutes on a PC and longer on a board, once: the result is kept "
        f"in {folder}.",
        file=sys.stderr,
    )
    folder.mkdir(parents=True, exist_ok=True)
    for native in True, False:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            built = _compile(Path(scratch), native=native)
            if not (fault := _fault(built)):
                built.rename(folder / built.name)
                return
        if native:
            print(
                f"That build {fault}. Compiling one that uses fewer of this processor's "
                "instructions.",
                file=sys.stderr,
            )
    sys.exit(
        f"That build {fault} too, so neither was kept. Try another compiler, as in "
        "`CC=clang CXX=clang++ make setup`, or the package: sudo ./install.sh"
    )


def _compile(folder: Path, *, native: bool) -> Path:
    settings = {
        "CMAKE_ARGS": CMAKE_ARGS if native else f"{CMAKE_ARGS} -DGGML_NATIVE=OFF",
        "CMAKE_BUILD_PARALLEL_LEVEL": str(jobs()),
    }
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-cache-dir"]
    include = f"--config-settings=cmake.define.CMAKE_PROJECT_INCLUDE={CMAKE_INCLUDE}"
    command = [*pip, include, "--wheel-dir", str(folder), f"llama-cpp-python=={VERSION}"]
    if subprocess.run(command, env=os.environ | settings, stdout=sys.stderr).returncode:
        sys.exit("llama.cpp did not compile; the compiler's reason is above.")
    return next(folder.glob("*.whl"))


def _fault(built: Path) -> str | None:
    unpacked = built.with_name("unpacked")
    shutil.unpack_archive(built, unpacked, "zip")
    check = subprocess.run(
        [sys.executable, "-m", "scripts.llama_cpp_check"],
        cwd=_CHECKOUT,
        env=os.environ | {"PYTHONPATH": str(unpacked)},
        capture_output=True,
        text=True,
    )
    if not (status := check.returncode):
        return None
    print(check.stderr, end="", file=sys.stderr)
    return f"crashed ({signal.strsignal(-status)})" if status < 0 else "failed its check"


if __name__ == "__main__":
    print(wheel())
