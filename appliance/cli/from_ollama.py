"""`rockling import` of Ollama's folder, and of a Modelfile."""

import hashlib
import json
import os
import re
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from appliance.cli.client import Client, segment
from appliance.cli.local_files import files_at
from appliance.cli.output import print_json, say
from appliance.cli.progress import ProgressBar, reading
from appliance.core.errors import (
    ConflictError,
    InvalidRequestError,
    ModelNotFoundError,
    NotFoundError,
    RocklingError,
)
from appliance.core.units import MB
from appliance.models.formats.filenames import flat_name
from appliance.models.formats.registry import sniff
from appliance.models.names import check_name, name_from
from appliance.models.ollama import modelfile
from appliance.models.ollama.definition import Definition, sha256_in
from appliance.models.ollama.manifest import PATCHED_BY_OLLAMA, load_advice
from appliance.models.ollama.store import SERVICE_STORE, StoredModel, models_in, store_at
from appliance.status.views import BlobView, CreatedView, DownloadView, ModelDetails

_LARGEST_MODELFILE = 4 * MB
_HEADINGS = {"imported": "Came over:", "present": "Here already:", "failed": "Did not come over:"}


class Outcome(Struct):
    name: str
    state: Literal["imported", "present", "failed"]
    # For a failure, its cause.
    notices: list[str] = []


def find_store(path: Path) -> Path | None:
    try:
        store = store_at(path)
        if store and models_in(store):
            return store
    except PermissionError as error:
        raise InvalidRequestError(_unreadable(error)) from None
    if store or path.name == ".ollama":
        raise NotFoundError(
            f"{path} holds no models of Ollama's. They are where OLLAMA_MODELS says, or with "
            f"Ollama's system service: sudo rockling import {SERVICE_STORE}"
        )
    return None


def import_store(store: Path, as_json: bool) -> None:
    client, outcomes = Client(), []
    client.admin("GET", "/models")  # Without a daemon or its token, one error is enough.
    for model in models_in(store):
        say(f"Importing {model.name}...", err=True)
        try:
            outcomes.append(_import_stored(client, model))
        except RocklingError as error:
            outcomes.append(Outcome(model.name, "failed", [error.message]))
        except OSError as error:
            outcomes.append(Outcome(model.name, "failed", [_unreadable(error)]))
    if as_json:
        print_json(outcomes)
    else:
        _summarise(outcomes)
    if any(outcome.state == "failed" for outcome in outcomes):
        sys.exit(1)


def _unreadable(error: OSError) -> str:
    remedy = "Run this with sudo." if isinstance(error, PermissionError) else "Check its disk."
    return f"Cannot read {error.filename}: {error.strerror}. {remedy}"


def _summarise(outcomes: list[Outcome]) -> None:
    for state, heading in _HEADINGS.items():
        if group := [outcome for outcome in outcomes if outcome.state == state]:
            say(f"\n{heading}")
        for outcome in group:
            say("\n    ".join([f"  {outcome.name}", *outcome.notices]))


def _import_stored(client: Client, model: StoredModel) -> Outcome:
    name, (definition, notices) = check_name(model.name), model.read()
    if (present := _installed(client, name)) and present.name == name and not present.problem:
        if sha256_in(definition.files["model.gguf"]) in (file.sha256 for file in present.files):
            return Outcome(model.name, "present")
        raise ConflictError(
            f"Another model has that name here. Run `rockling rm {name}`, and import again."
        )
    for digest in (*definition.files.values(), *definition.adapters.values()):
        _link(model.blob(digest), Path(client.admin("GET", f"/blobs/{digest}", BlobView).path))
        _copy_unless_held(client, model.blob(digest), digest)
    advice = load_advice(model.family)
    body = {"name": name, "definition": definition, "load_advice": advice}
    notices += client.admin("POST", "/definitions", CreatedView, body=body).notices
    return Outcome(model.name, "imported", notices + [advice] * (model.family in PATCHED_BY_OLLAMA))


def _installed(client: Client, name: str) -> ModelDetails | None:
    with suppress(ModelNotFoundError):
        return client.admin("GET", f"/models/{segment(name)}", ModelDetails)
    return None


def _link(blob: Path, target: Path) -> None:
    """Ollama never changes a blob. This process links it, since the daemon may not reach it.

    What a symbolic link leads to may be any file of the machine. It is left to be copied, which
    checks its digest.
    """
    with suppress(OSError):
        os.link(blob, target, follow_symlinks=False)
        status = target.lstat()  # Not the blob's, which could be swapped in between.
        is_readable = status.st_mode & stat.S_IROTH or status.st_uid == target.parent.stat().st_uid
        if not (stat.S_ISREG(status.st_mode) and is_readable):
            target.unlink()


def _copy_unless_held(client: Client, path: Path, digest: str) -> None:
    if not client.admin("GET", f"/blobs/{digest}", BlobView).held:
        client.upload(f"/blobs/{digest}", reading(path, "copying"))


def modelfile_text(path: Path) -> str | None:
    """None for any other file."""
    if not path.is_file() or path.stat().st_size > _LARGEST_MODELFILE or sniff(path) != "unknown":
        return None
    data, is_named_so = path.read_bytes(), "modelfile" in path.name.lower()
    try:
        text = re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
    except UnicodeError:
        if is_named_so:
            raise InvalidRequestError(f"{path} is not Unicode text. Save it as UTF-8.") from None
        return None
    return text if is_named_so or modelfile.is_modelfile(text) else None


def import_modelfile(path: Path, text: str, name: str | None, quant: str | None) -> CreatedView:
    try:
        parsed = modelfile.parse(text)
    except InvalidRequestError as error:
        raise InvalidRequestError(f"{path}: {error.message}") from None
    name, client = check_name(name or _name_for(path)), Client()
    definition = _with_sources(client, parsed, path.parent)
    body = {"name": name, "definition": replace(definition, quantize=quant or "")}
    say(f"Making {name}...", err=True)
    created = client.admin("POST", "/definitions", CreatedView, body=body)
    for notice in created.notices:
        say(notice, err=True)
    return created


def _name_for(path: Path) -> str:
    """`mario` for mario.Modelfile, Modelfile-mario and mario/Modelfile."""
    rest = re.sub(r"(?i)[-_. ]*modelfile[-_. ]*|\.txt$", " ", path.name).strip()
    return name_from(rest or path.absolute().parent.resolve().name)


def _with_sources(client: Client, parsed: modelfile.Modelfile, folder: Path) -> Definition:
    """As in Ollama, FROM names a file if there is one, and a model otherwise."""

    def place(source: str) -> Path:
        return folder / os.path.expanduser(source)  # noqa: PTH111 - Path's raises for a stranger.

    paths = [it for it in parsed.sources if place(it).exists() or modelfile.looks_like_path(it)]
    if (names := set(parsed.sources) - set(paths)) and len(set(parsed.sources)) > 1:
        raise InvalidRequestError(
            "FROM comes several times. Keep one, or two for a model's file and its projector."
        )
    files = [file for source in paths for file in _files_named(place(source))]
    if len(set(paths)) > 1 and (stray := [it for it in files if sniff(it) != "gguf"]):
        raise InvalidRequestError(
            f"FROM comes several times, and {stray[0]} is no GGUF file. Leave that line out."
        )
    adapter = _files_named(place(parsed.adapter)) if parsed.adapter else []
    base = next(iter(names), "")
    if base and not _installed(client, base):
        download = client.admin("POST", "/downloads", DownloadView, body={"source": base})
        base = ProgressBar(client, download).follow().name
    return replace(
        parsed.definition, base=base, files=_send(client, files), adapters=_send(client, adapter)
    )


def _files_named(path: Path) -> list[Path]:
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InvalidRequestError(f"{path} is a pipe or a device. Name a model's file or folder.")
    return files_at(path)


def _send(client: Client, files: list[Path]) -> dict[str, str]:
    """Copied and never linked, since the owner may write to them again."""
    digests = {}
    for path in files:
        checksum = hashlib.sha256()
        for chunk in reading(path, "reading"):
            checksum.update(chunk)
        digest = digests[flat_name(str(path))] = f"sha256:{checksum.hexdigest()}"
        _copy_unless_held(client, path, digest)
    return digests
