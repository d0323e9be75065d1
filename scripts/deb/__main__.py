"""Build dist/rockling_VERSION_ARCH.deb: python -m scripts.deb [ARCH]"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts.deb import archive, elf, interpreter, licences, llama_cpp, wheels
from scripts.deb.target import CHECKOUT, GLIBC, PREFIX, Target, named


def build(target: Target, scratch: Path) -> Path:
    tree = scratch / "tree"
    site = tree / PREFIX / interpreter.LIBRARY / "site-packages"

    print(f"Compiling llama.cpp for {target.name}. The first time, that takes a while.", flush=True)
    compiled = llama_cpp.libraries(target)

    print("Gathering Python and Rockling's dependencies", flush=True)
    environment = interpreter.environment(target)
    native = interpreter.environment(named()) if target.crossed else environment
    python = native / interpreter.PROGRAM  # The machine's own may be too old for Rockling.
    wheel = wheels.build(scratch, python)
    components = [
        *interpreter.bundle(target, environment, tree / PREFIX),
        *wheels.install(target, wheel, site),
        llama_cpp.bundle(target, compiled, site / "llama_cpp" / "lib"),
    ]
    licences.write(components, tree / archive.DOCS)

    # Bytecode and the man page are the same for every processor, but take this one's to make.
    native_site = site
    if target.crossed:
        native_site = scratch / "native"
        wheels.install(named(), wheel, native_site)
    _compile_bytecode(python, tree)
    manual = [python, "-BPsm", "scripts.deb.manual", tree / "usr/share"]
    search_path = {"PYTHONPATH": f"{native_site}:{CHECKOUT}"}
    subprocess.run(list(map(str, manual)), env=search_path, check=True)

    print("Packing", flush=True)
    return archive.pack(target, tree, max(GLIBC, elf.newest_glibc(compiled.iterdir())))


def _compile_bytecode(python: Path, tree: Path) -> None:
    """The daemon cannot write any, and a board would take seconds over each start without it."""
    options = ["-q", "-j0", "--invalidation-mode", "unchecked-hash", "-s", str(tree), "-p", "/"]
    subprocess.run([python, "-Im", "compileall", *options, tree / PREFIX], check=True)


def main() -> None:
    target = named(*sys.argv[1:2])
    if not all(map(shutil.which, (target.tool("g++"), "cmake", "ninja", "readelf", "dpkg-deb"))):
        compiler = f"crossbuild-essential-{target.name}" if target.crossed else ""
        sys.exit(
            f"Install the tools: sudo apt install build-essential cmake ninja-build {compiler}"
        )
    (CHECKOUT / "dist").mkdir(exist_ok=True)
    try:
        # Not in /tmp, which a board keeps in memory.
        with tempfile.TemporaryDirectory(prefix=".", dir=CHECKOUT / "dist") as scratch:
            package = build(target, Path(scratch))
    except subprocess.CalledProcessError as error:
        sys.exit(f"{Path(error.cmd[0]).name} failed; its reason is above.")
    print(f"{package} ({package.stat().st_size / 1e6:.0f} MB)")


main()
