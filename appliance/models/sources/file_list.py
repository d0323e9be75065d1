"""The files that a source resolves to, and the machine that they are chosen for."""

from typing import Any

import msgspec

from appliance.core.errors import InvalidRequestError
from appliance.core.units import MB

# File systems allow 255 bytes; a transfer needs the rest for its suffixes.
_LONGEST_NAME = 230


class RemoteFile(msgspec.Struct, frozen=True):
    name: str
    url: str
    size: int | None
    sha256: str | None
    # The only digest that the Hub has for a small file.
    git_sha1: str | None = None

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for the same file at another address."""
        return self.name, self.size, self.sha256, self.git_sha1


class FileList(msgspec.Struct, frozen=True):
    """The files of one model, for one flat folder. It holds no secret, so it may be stored."""

    files: list[RemoteFile]
    reason: str
    # Set when the files are a checkpoint: what to convert it to.
    quant: str | None = None
    # What to tell the owner should the engine refuse the file.
    load_advice: str | None = None
    # False when the addresses name a branch, which may have moved by the time they are used.
    pinned: bool = True
    # For a file that does not tell its own.
    context_limit: int | None = None
    defaults: dict[str, Any] = {}
    license: str = ""


class Machine(msgspec.Struct, frozen=True):
    soc: str | None
    memory: int
    formats: frozenset[str]

    def fits(self, size: int) -> bool:
        """Whether weights of this size leave room for buffers and a modest context."""
        return size * 1.15 + 300 * MB <= self.memory


def safe_name(text: str) -> str:
    """`text`, provided that it can only ever name a plain file inside a folder."""
    if not text.strip():
        fault = "is empty"
    elif "/" in text or "\\" in text:
        fault = "contains a slash"
    elif not text.isprintable():
        fault = "contains a control character"
    elif text.startswith("."):
        fault = "starts with a dot"
    elif text.endswith(".part"):
        fault = "ends in .part, which marks an unfinished download"
    elif len(text.encode()) > _LONGEST_NAME:
        fault = f"is longer than {_LONGEST_NAME} bytes"
    else:
        return text
    raise InvalidRequestError(
        f"The file name {text[:80]!r} {fault}, so it cannot be stored. "
        "Use a copy with a plain name, such as model.gguf."
    )
