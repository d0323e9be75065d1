"""The licences of all that the package bundles."""

from pathlib import Path
from typing import NamedTuple

from scripts.deb.target import CHECKOUT

_BUNDLED = """
This package also holds the software below. The licence texts that come with
each are in /usr/share/doc/rockling/licences/, and the common ones in
/usr/share/common-licenses/ (Apache-2.0, GPL-3, LGPL-2.1, MPL-2.0). Python and
its libraries are conda-forge's builds and the Python packages are PyPI's
wheels; both publish the sources under the same names and versions. Rockchip's
libraries are not included.

"""


class Component(NamedTuple):
    name: str
    version: str
    licence: str
    texts: list[Path]


def write(components: list[Component], folder: Path) -> None:
    (folder / "licences").mkdir(parents=True)
    summary = (CHECKOUT / "LICENSE").read_text() + _BUNDLED
    for name, version, licence, texts in sorted(components, key=lambda each: each.name.lower()):
        if not (licence or texts):
            raise SystemExit(f"{name} {version} states no licence, so it cannot be shipped.")
        summary += f"  {name} {version}: {licence or 'see its text'}\n"
        if texts:
            whole = b"\n\n".join(text.read_bytes() for text in sorted(texts))
            (folder / "licences" / f"{name}.txt").write_bytes(whole)
    (folder / "copyright").write_text(summary)
