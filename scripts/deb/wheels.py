"""Rockling and the Python packages that it needs, at the versions in requirements.txt."""

import re
import shutil
import subprocess
import sys
from importlib.metadata import Distribution, PathDistribution
from pathlib import Path

from scripts.deb.licences import Component
from scripts.deb.target import CHECKOUT, GLIBC, PYTHON, Target
from scripts.llama_cpp_build import sources

_UV = Path(sys.executable).with_name("uv")
_LICENCE_FILE = re.compile(r"LICEN[CS]E|COPYING|NOTICE|\.dist-info/licenses/")
# Stated in the project's repository, but not in its wheel.
_LICENCES = {"tokenizers": "Apache-2.0"}
_ONLY_FOR_DEVELOPERS = ("bin", ".lock", "**/tests", "**/*.pyi", "**/*.[ach]", "**/*.p[xy][dx]")


def build(folder: Path, python: Path) -> Path:
    command = [_UV, "build", "--quiet", "--wheel", "--python", python, "--out-dir", folder]
    subprocess.run([*map(str, command), CHECKOUT], check=True)
    return next(folder.glob("rockling-*.whl"))


def install(target: Target, wheel: Path, site: Path) -> list[Component]:
    """llama-cpp-python has no wheel, so its bindings come from its sources, without libraries."""
    bindings = site / f"{sources().name}.dist-info"
    bindings.mkdir(parents=True)
    shutil.copy(sources() / "PKG-INFO", bindings / "METADATA")
    shutil.copy(sources() / "LICENSE.md", bindings)
    (bindings / "RECORD").write_text(f"{bindings.name}/LICENSE.md,,\n")
    shutil.copytree(
        sources() / "llama_cpp", site / "llama_cpp", ignore=shutil.ignore_patterns("server")
    )
    its_needs = [need for need in PathDistribution(bindings).requires or [] if "extra" not in need]

    platform = f"{target.machine}-manylinux_{GLIBC[0]}_{GLIBC[1]}"
    command = [_UV, "pip", "install", "--quiet", "--target", site, "--link-mode", "copy"]
    command += ["--python", sys.executable, "--python-version", PYTHON]
    command += ["--python-platform", platform, "--only-binary", ":all:"]
    command += ["--constraints", CHECKOUT / "requirements.txt", "--excludes", "/dev/stdin"]
    subprocess.run([*map(str, command), wheel, *its_needs], input=b"llama-cpp-python", check=True)

    # direct_url.json would name the folder of this build.
    for pattern in (*_ONLY_FOR_DEVELOPERS, "*.dist-info/direct_url.json"):
        for path in list(site.glob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    return [
        _component(PathDistribution(folder))
        for folder in site.glob("*.dist-info")
        if not folder.name.startswith("rockling-")
    ]


def _component(package: Distribution) -> Component:
    facts = package.metadata
    classes = [c.rpartition(" :: ")[2] for c in facts.get_all("Classifier", []) if "License" in c]
    stated = [*facts.get_all("License-Expression", []), *classes, *facts.get_all("License", [])]
    files = [Path(file.locate()) for file in package.files or [] if _LICENCE_FILE.search(str(file))]
    licence = next(iter(stated), _LICENCES.get(package.name, "")).partition("\n")[0]
    return Component(package.name, package.version, licence, [f for f in files if f.is_file()])
