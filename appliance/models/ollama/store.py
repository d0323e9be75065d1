"""Reading the folder in which Ollama keeps its models. Nothing here writes to it.

Root reads what another user has written, and any file there may be a link to a secret.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import msgspec

from appliance.core.errors import BadModelError
from appliance.models.ollama.definition import Definition, sha256_in
from appliance.models.ollama.manifest import LONGEST_TEXT, Layer, Manifest

# Where Ollama's installer for Linux has its service keep them.
SERVICE_STORE = Path("/usr/share/ollama/.ollama")

_OWN_REGISTRY = "registry.ollama.ai"


@dataclass(frozen=True)
class StoredModel:
    """Its manifest is at manifests/HOST/NAMESPACE/FAMILY/TAG."""

    path: Path

    @property
    def name(self) -> str:
        """As `ollama list` shows it. A name here has one colon, so a host's port gets a hyphen."""
        parts = (os.fsencode(part).decode(errors="replace") for part in self.path.parts[-4:])
        host, namespace, family, tag = parts
        if host != _OWN_REGISTRY:
            return f"{host.replace(':', '-')}/{namespace}/{family}:{tag}"
        return f"{family}:{tag}" if namespace == "library" else f"{namespace}/{family}:{tag}"

    @property
    def family(self) -> str:
        return self.path.parent.name

    def blob(self, digest: str) -> Path:
        return self.path.parents[4] / "blobs" / f"sha256-{sha256_in(digest)}"

    def read(self) -> tuple[Definition, list[str]]:
        """With a notice for each thing that is left out."""
        try:
            manifest = msgspec.json.decode(_start_of(self.path), type=Manifest)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            raise BadModelError(f"Its manifest, {self.path}, is damaged. Pull it again.") from None
        if not manifest.files:
            raise BadModelError(
                "It has no GGUF file: it runs in Ollama's cloud, or in a format of Ollama's own."
            )
        if len(adapters := manifest.of_kind("adapter")) > 1:
            raise BadModelError("It has several adapters, and a request can use only one.")
        for layer in (*manifest.files.values(), *adapters):
            self._whole(layer)
        return manifest.definition({layer: self._text(layer) for layer in manifest.texts})

    def _whole(self, layer: Layer) -> Path:
        path = self.blob(layer.digest)
        if not path.is_file() or path.stat().st_size != layer.size:
            raise BadModelError(f"Its file {path} is missing or incomplete. Pull it again.")
        return path

    def _text(self, layer: Layer) -> bytes:
        """Any app can read it afterwards, so it has to be the one that the manifest means."""
        if not layer.matches(content := _start_of(path := self._whole(layer))):
            raise BadModelError(f"Its file {path} does not match its checksum. Pull it again.")
        return content


def _start_of(path: Path) -> bytes:
    """Nothing, of a pipe or a device."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(LONGEST_TEXT)


def store_at(path: Path) -> Path | None:
    """`path` may be the store itself, the .ollama that holds it, or the service's home."""
    places = (path, path / "models", path / ".ollama" / "models")
    return next((place for place in places if (place / "manifests").is_dir()), None)


def models_in(store: Path) -> list[StoredModel]:
    """The oldest first, which puts a base before what was made from it."""
    paths = [store / "manifests"]
    for _ in range(4):  # Not a glob, which passes over what it may not read in silence.
        folders = (path for path in paths if path.is_dir())
        paths = [it for folder in folders for it in folder.iterdir() if it.name[0] != "."]
    return [StoredModel(it) for it in sorted(paths, key=lambda it: (it.lstat().st_mtime, it))]
