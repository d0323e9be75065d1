"""Reading a checkpoint's files, which may be missing, cut short or not what their names say."""

import codecs
from pathlib import Path
from typing import TypeVar

import msgspec

from appliance.core.errors import BadModelError
from appliance.core.units import MB, format_size
from appliance.models.formats.registry import sniff

FETCH_AGAIN = "Download or copy the checkpoint again."

_LARGEST_TEXT = 200 * MB

T = TypeVar("T")


def require_file(path: Path) -> None:
    if not path.is_file():
        raise BadModelError(f"The checkpoint has no {path.name}. {FETCH_AGAIN}")
    if sniff(path) == "lfs":
        raise BadModelError(
            f"{path.name} is a Git LFS pointer, not the file itself. "
            "Run `git lfs pull` in the checkpoint's folder."
        )


def damaged(name: str, reason: object) -> BadModelError:
    return BadModelError(f"{name} is damaged: {str(reason)[:300].rstrip('.')}. {FETCH_AGAIN}")


def read_text(path: Path) -> str:
    require_file(path)
    if path.stat().st_size > _LARGEST_TEXT:
        raise damaged(path.name, f"it is larger than {format_size(_LARGEST_TEXT)}")
    try:
        return path.read_bytes().removeprefix(codecs.BOM_UTF8).decode()
    except UnicodeDecodeError as error:
        raise damaged(path.name, "it is not UTF-8 text") from error


def parse_json(text: str | bytes, kind: type[T], name: str) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise damaged(name, error) from error


def read_json(path: Path, kind: type[T]) -> T:
    return parse_json(read_text(path), kind, path.name)


def read_optional_json(path: Path, kind: type[T]) -> T:
    """Like `read_json`, but an absent file counts as an empty object."""
    return read_json(path, kind) if path.exists() else parse_json("{}", kind, path.name)
