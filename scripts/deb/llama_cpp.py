"""llama.cpp for every processor of an architecture, where `make setup` builds it for this one."""

import hashlib
import shutil
import subprocess
from pathlib import Path

from scripts.deb import elf
from scripts.deb.licences import Component
from scripts.deb.target import Target
from scripts.llama_cpp_build import CACHE, VERSION, jobs, sources

_LEFT_OUT = ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "SERVER", "APP")
_OPTIONS = (
    "CMAKE_BUILD_TYPE=Release",
    "BUILD_SHARED_LIBS=ON",
    "CMAKE_BUILD_WITH_INSTALL_RPATH=ON",
    "CMAKE_INSTALL_RPATH=$ORIGIN",
    # RPATH and not RUNPATH, which would hide Python's own and with it the bundled libstdc++.
    "CMAKE_SHARED_LINKER_FLAGS=-Wl,--disable-new-dtags",
    "CMAKE_MODULE_LINKER_FLAGS=-Wl,--disable-new-dtags",
    "GGML_NATIVE=OFF",
    "GGML_BACKEND_DL=ON",
    "GGML_CPU_ALL_VARIANTS=ON",
    "GGML_RPC=ON",
    "GGML_RPC_RDMA=OFF",
    "LLAMA_BUILD_MTMD=ON",
    "LLAMA_OPENSSL=OFF",
    "LLAMA_SUBPROCESS=OFF",
    *(f"LLAMA_BUILD_{part}=OFF" for part in _LEFT_OUT),
)
# ggml makes itself depend on every CPU variant, and some need a newer compiler than Debian 12's.
_ONLY_NAMED_VARIANTS = """
function(add_dependencies target)
    list(FILTER ARGN EXCLUDE REGEX "^ggml-cpu-")
    if(ARGN)
        _add_dependencies(${target} ${ARGN})
    endif()
endfunction()
"""


def bundle(target: Target, compiled: Path, folder: Path) -> Component:
    shutil.copytree(compiled, folder, symlinks=True)
    elf.strip(target, (path for path in folder.iterdir() if not path.is_symlink()))
    patterns = ("LICENSE", "licenses/*", "vendor/hash/*/LICENSE*")
    texts = [text for pattern in patterns for text in _sources().glob(pattern)]
    return Component("llama.cpp", f"of llama-cpp-python {VERSION}", "MIT AND BSD-2-Clause", texts)


def libraries(target: Target) -> Path:
    """The folder that holds them. What has been compiled before is not compiled again."""
    options = [
        *_OPTIONS,
        f"CMAKE_C_COMPILER={target.tool('gcc')}",
        f"CMAKE_CXX_COMPILER={target.tool('g++')}",
    ]
    if target.crossed:
        options += ["CMAKE_SYSTEM_NAME=Linux", f"CMAKE_SYSTEM_PROCESSOR={target.machine}"]
    recipe = hashlib.sha256(repr(options).encode()).hexdigest()[:12]
    build = CACHE / "deb" / f"llama.cpp-{VERSION}-{target.name}-{recipe}"
    if not (build / "build.ninja").exists():
        build.mkdir(parents=True, exist_ok=True)
        (build / "variants.cmake").write_text(_ONLY_NAMED_VARIANTS)
        options.append(f"CMAKE_PROJECT_llama.cpp_INCLUDE={build / 'variants.cmake'}")
        configure = ["cmake", "-G", "Ninja", "-S", str(_sources())]
        switches = [f"-D{option}" for option in options]
        subprocess.run([*configure, "-B", build, "--log-level=WARNING", *switches], check=True)
    variants = [f"ggml-cpu-{variant}" for variant in target.cpu_variants]
    parts = [*variants, "ggml-rpc", "llama", "mtmd"]
    subprocess.run(["ninja", "-C", build, f"-j{jobs()}", *parts], check=True)
    return build / "bin"


def _sources() -> Path:
    return sources() / "vendor" / "llama.cpp"
