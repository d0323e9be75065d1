"""Where web/ is, and its static files under addresses that change with their content."""

import functools
import hashlib
from pathlib import Path
from typing import NamedTuple

import appliance

_PACKAGE = Path(appliance.__file__).parent
# A wheel has the folder inside the package, and a checkout beside it.
WEB = _PACKAGE / "web" if (_PACKAGE / "web").is_dir() else _PACKAGE.parent / "web"

MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Assets(NamedTuple):
    by_name: dict[str, bytes]
    # One for all, since modules import each other by relative address.
    digest: str

    def url(self, name: str) -> str:
        return f"/admin/static/{self.digest}/{name}"


@functools.cache
def assets() -> Assets:
    """Blocks the first time."""
    by_name = {
        path.name: path.read_bytes()
        for path in sorted((WEB / "static").iterdir())
        if path.suffix in MEDIA_TYPES
    }
    return Assets(by_name, hashlib.sha256(b"".join(by_name.values())).hexdigest()[:10])
