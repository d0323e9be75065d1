"""Adding the files of packaging/ and systemd/ to a tree, and making a .deb of it."""

import email.utils
import gzip
import hashlib
import shutil
import subprocess
from pathlib import Path
from string import Template

from appliance import __version__
from scripts.deb import interpreter
from scripts.deb.target import CHECKOUT, PREFIX, Target

DOCS = "usr/share/doc/rockling"

_MAINTAINER = "The Rockling authors <authors@rockling.invalid>"
_SETTINGS = "etc/default/rockling"
_PROGRAMS = {
    "packaging/postinst": "DEBIAN/postinst",
    "packaging/prerm": "DEBIAN/prerm",
    "packaging/postrm": "DEBIAN/postrm",
    "packaging/rockling": "usr/bin/rockling",
    "systemd/back-off": "usr/libexec/rockling/back-off",
    "systemd/hand-over-clocks": "usr/libexec/rockling/hand-over-clocks",
}
_FILES = {
    "CHANGELOG.md": f"{DOCS}/CHANGELOG.md",
    "CONTRIBUTING.md": f"{DOCS}/CONTRIBUTING.md",
    "README.md": f"{DOCS}/README.md",
    "packaging/lintian-overrides": "usr/share/lintian/overrides/rockling",
    "systemd/rockling.default": _SETTINGS,
    # Not under usr/, where the tools of Ubuntu 22.04 and Debian 12 do not all look.
    "systemd/rockling.rules": "lib/udev/rules.d/70-rockling.rules",
    "systemd/rockling.service": "lib/systemd/system/rockling.service",
    "systemd/rockling-node.service": "lib/systemd/system/rockling-node.service",
    "systemd/rockling.sysusers": "usr/lib/sysusers.d/rockling.conf",
}


def pack(target: Target, tree: Path, glibc: tuple[int, ...]) -> Path:
    for source, place in (_FILES | _PROGRAMS).items():
        (tree / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(CHECKOUT / source, tree / place)
    shutil.copytree(CHECKOUT / "docs", tree / DOCS / "docs")
    (tree / DOCS / "changelog.gz").write_bytes(gzip.compress(_changelog().encode(), mtime=0))
    _describe(target, tree, glibc)
    _set_modes(tree)
    draft = tree.with_suffix(".deb")
    # A higher level would keep a board busy for minutes.
    dpkg = ["dpkg-deb", "--root-owner-group", "-Zxz", "-z1", "--build"]
    subprocess.run([*dpkg, tree, draft], check=True, stdout=subprocess.DEVNULL)
    return draft.replace(target.package)


def _changelog() -> str:
    return (
        f"rockling ({__version__}) stable; urgency=medium\n\n"
        f"  * Rockling {__version__}. See CHANGELOG.md.\n\n"
        f" -- {_MAINTAINER}  {email.utils.formatdate(localtime=True)}\n"
    )


def _describe(target: Target, tree: Path, glibc: tuple[int, ...]) -> None:
    everything = sorted([*tree.glob("lib/**/*"), *tree.glob("usr/**/*")])
    files = [path for path in everything if path.is_file() and not path.is_symlink()]
    control = Template((CHECKOUT / "packaging/control").read_text()).substitute(
        version=__version__,
        architecture=target.name,
        maintainer=_MAINTAINER,
        glibc=".".join(map(str, glibc)),
        kilobytes=sum(path.stat().st_size // 1024 + 1 for path in files),
    )
    digests = (f"{hashlib.md5(p.read_bytes()).hexdigest()}  {p.relative_to(tree)}\n" for p in files)
    (tree / "DEBIAN/control").write_text(control)
    (tree / "DEBIAN/conffiles").write_text(f"/{_SETTINGS}\n")
    (tree / "DEBIAN/md5sums").write_text("".join(digests))


def _set_modes(tree: Path) -> None:
    for path in (tree, *tree.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o755 if path.is_dir() else 0o644)
    for program in (*_PROGRAMS.values(), f"{PREFIX}/{interpreter.PROGRAM}"):
        (tree / program).chmod(0o755)
    (tree / _SETTINGS).chmod(0o600)  # It may come to hold HF_TOKEN.
