"""A repository's files at one revision, through the Hub's API."""

import re
from contextlib import suppress
from posixpath import basename
from typing import Any
from urllib.parse import quote

import msgspec

from appliance.core.errors import ModelNotFoundError, SourceError
from appliance.models.formats.filenames import flat_name
from appliance.models.sources import urls
from appliance.models.sources.file_list import RemoteFile, safe_name
from appliance.models.sources.http import Reader, already_found

_MOST_PAGES = 100
_BASE_MODEL_TAG = re.compile(r"base_model:(?:\w+:)?(\w[\w.-]*/\w[\w.-]*)", re.ASCII)


class _Weights(msgspec.Struct):
    total: int | None = None


class _Info(msgspec.Struct):
    id: str = ""
    sha: str | None = None
    gated: bool | str | None = False
    tags: list[str] = []
    safetensors: _Weights | None = None


class _LargeFile(msgspec.Struct):
    oid: str


class _TreeEntry(msgspec.Struct):
    type: str
    path: str
    size: int = 0
    oid: str = ""
    lfs: _LargeFile | None = None


class Repository:
    def __init__(
        self, reader: Reader, name: str, revision: str, info: _Info, tree: list[_TreeEntry]
    ) -> None:
        self.name = name
        self.sizes = {entry.path: entry.size for entry in tree}
        self.parameters = info.safetensors.total if info.safetensors else None
        bases = (match[1] for tag in info.tags if (match := _BASE_MODEL_TAG.fullmatch(tag)))
        self.base_model: str | None = next(bases, None)
        self.pinned = bool(_hex(revision, 40))
        self._reader = reader
        self._revision = revision
        self._gated = bool(info.gated)
        self._entries = {entry.path: entry for entry in tree}

    @classmethod
    async def open(cls, reader: Reader, name: str, revision: str = "main") -> "Repository":
        api, revision = f"{urls.hub_address()}/api/models/{name}", quote(revision, safe="")
        subject = name if revision == "main" else f"{name} at {revision}"
        info, _ = await reader.json(f"{api}/revision/{revision}", subject, _Info)
        if info.id.lower() == name.lower():  # The Hub forgives wrong capitals; a mirror may not.
            name = info.id

        async def listed_at(place: str) -> Repository:
            with already_found():
                tree = await _tree(reader, f"{api}/tree/{place}?recursive=true", subject)
            return cls(reader, name, place, info, tree)

        # Pinned, so that a download resumed next week continues the same files.
        if (commit := _hex(info.sha, 40)) and commit != revision:
            with suppress(SourceError):  # Some mirrors know files by their branch alone.
                return await listed_at(commit)
        return await listed_at(revision)

    def locate(self, wanted: str) -> str:
        """The file or folder that a person means, whatever its case; a file needs no folder."""
        if wanted in self.sizes:
            return wanted
        typed = wanted.lower()
        for path in sorted(self.sizes, key=len):
            if f"{path.lower()}/".startswith(f"{typed}/"):
                return path[: len(wanted)]
            if basename(path).lower() in (typed, f"{typed}.gguf", f"{typed}.rkllm"):
                return path
        raise ModelNotFoundError(
            f"{self.name} has no file, folder or tag called {wanted}. "
            "Check the spelling, or name only the repository."
        )

    def file(self, path: str) -> RemoteFile:
        if not (entry := self._entries.get(path)):
            raise SourceError(
                f"{self.name} is incomplete: it lacks {path[:200]!r}. Use another repository."
            )
        name, steps = flat_name(path), [safe_name(step) for step in path.split("/")]
        url = f"{urls.hub_address()}/{self.name}/resolve/{self._revision}/{quote('/'.join(steps))}"
        if entry.lfs:
            return RemoteFile(name, url, entry.size, _hex(entry.lfs.oid, 64))
        return RemoteFile(name, url, entry.size, None, _hex(entry.oid, 40))

    def existing_files(self, folder: str, names: tuple[str, ...]) -> list[RemoteFile]:
        return [self.file(folder + name) for name in names if folder + name in self.sizes]

    async def read_json(self, path: str) -> dict[str, Any]:
        subject = f"{path} of {self.name}"
        return (await self._reader.json(self.file(path).url, subject, dict[str, Any]))[0]

    async def require_access(self, file: RemoteFile) -> None:
        """A gated repository lists its files to anyone, and refuses only their download."""
        if self._gated:
            await self._reader.peek(file.url, self.name)


async def _tree(reader: Reader, url: str, subject: str) -> list[_TreeEntry]:
    tree: list[_TreeEntry] = []
    for _ in range(_MOST_PAGES):
        page, onward = await reader.json(url, f"the list of files in {subject}", list[_TreeEntry])
        tree += [entry for entry in page if entry.type == "file"]
        if not onward:
            return tree
        url = onward
    raise SourceError(f"The list of files in {subject} does not end. Use another repository.")


def _hex(text: str | None, length: int) -> str | None:
    return text if text and re.fullmatch(f"[0-9a-f]{{{length}}}", text) else None
