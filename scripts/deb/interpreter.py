"""conda-forge's Python, which runs on every distribution that the package serves."""

import asyncio
import shutil
from pathlib import Path

import rattler
from rattler.package import BuildString

from scripts.deb import elf
from scripts.deb.licences import Component
from scripts.deb.target import GLIBC, PREFIX, PYTHON, Target
from scripts.llama_cpp_build import CACHE

PROGRAM = f"bin/python{PYTHON}"
LIBRARY = f"lib/python{PYTHON}"

# With these go the libraries that only they need, such as readline and Tk.
_UNUSED = shutil.ignore_patterns(
    *("site-packages", "test", "config-*", "__pycache__", "pydoc_data", "lib2to3", "venv"),
    *("ensurepip", "idlelib", "tkinter", "turtle*", "curses", "readline.*", "nis.*", "xx*"),
    *("_tkinter.*", "_curses*", "_crypt.*", "_test*", "_xx*", "_ctypes_test.*"),
)
# The distribution keeps these up to date, which a copy would not be.
_SYSTEM_DATA = {
    "ssl/cert.pem": "/etc/ssl/certs/ca-certificates.crt",
    "share/zoneinfo": "/usr/share/zoneinfo",
}


def environment(target: Target) -> Path:
    """All of Python, with the latest fixes. It is only unpacked, so any machine can make it."""
    folder = CACHE / "deb" / f"python-{PYTHON}-{target.name}"
    asyncio.run(_install(target, folder))
    return folder


def bundle(target: Target, source: Path, prefix: Path) -> list[Component]:
    """Copy what a server needs from the environment at `source`."""
    shutil.copytree(source / LIBRARY, prefix / LIBRARY, ignore=_UNUSED)
    (prefix / "bin").mkdir()
    shutil.copy(source / PROGRAM, prefix / PROGRAM)
    binaries = [prefix / PROGRAM, *(prefix / LIBRARY).glob("lib-dynload/*.so")]
    while missing := [
        library
        for library in (Path("lib", name) for name in elf.needed(binaries))
        if (source / library).exists() and not (prefix / library).exists()
    ]:
        binaries += [Path(shutil.copy(source / library, prefix / library)) for library in missing]
    elf.strip(target, binaries)
    for name, system_path in _SYSTEM_DATA.items():
        (prefix / name).parent.mkdir()
        (prefix / name).symlink_to(system_path)

    taken = {binary.relative_to(prefix) for binary in binaries}
    records = map(rattler.PrefixRecord.from_path, sorted(source.glob("conda-meta/*.json")))
    return [_component(record) for record in records if taken & set(map(Path, record.files))]


async def _install(target: Target, folder: Path) -> None:
    system = {"__unix": "0", "__linux": "5.10", "__glibc": ".".join(map(str, GLIBC))}
    subdir = rattler.Subdir(target.conda_platform)
    records = await rattler.solve(
        ["conda-forge"],
        [f"python={PYTHON}"],
        platforms=[subdir, "noarch"],
        virtual_packages=[
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), BuildString("0")
            )
            for name, version in system.items()
        ],
    )
    await rattler.install(
        records,
        folder,
        cache_dir=CACHE / "deb" / "conda",
        platform=subdir,
        # Python and OpenSSL have the place of their data files written into them.
        alternative_target_prefix=f"/{PREFIX}",
        execute_link_scripts=False,
        show_progress=False,
    )


def _component(record: rattler.PrefixRecord) -> Component:
    texts = Path(record.extracted_package_dir or "", "info", "licenses")
    files = [path for path in texts.rglob("*") if path.is_file()]
    return Component(record.name.normalized, str(record.version), record.license or "", files)
