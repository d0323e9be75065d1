"""Where web/ is, and its static files under addresses that change with their content."""

import functools
import hashlib
from pathlib import Path
from typing import NamedTuple

import appliance

_PACKAGE = Path(appliance.__file__).parent
# A wheel has the folder inside the package, and a checkout beside it.
WEB = _PACKAGE / "web" if (_PACKAGE / "web").is_dir() else _PACKAGE.parent / "web"

_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Asset(NamedTuple):
    content: bytes
    media_type: str


class Assets(NamedTuple):
    by_name: dict[str, Asset]
    # One for all, since modules import each other by relative address.
    digest: str

    def url(self, name: str) -> str:
        return f"/admin/static/{self.digest}/{name}"


@functools.cache
def assets() -> Assets:
    """Blocks the first time."""
    by_name = {
        path.name: Asset(path.read_bytes(), _MEDIA_TYPES[path.suffix])
        for path in sorted((WEB / "static").iterdir())
        if path.suffix in _MEDIA_TYPES
    }
    everything = b"".join(asset.content for asset in by_name.values())
    return Assets(by_name, hashlib.sha256(everything).hexdigest()[:10])
