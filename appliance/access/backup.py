"""The file that carries the owner's settings, keys and list of models to another installation."""

import time
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from appliance import __version__
from appliance.access.keys import Keys
from appliance.core.errors import InvalidRequestError
from appliance.engines.protocol import Remote
from appliance.models.downloads.manager import Downloads
from appliance.models.library import Library
from appliance.models.model import Model
from appliance.models.records import Preferences
from appliance.models.sources.address import address_of, respelled
from appliance.settings.appliance import Config
from appliance.settings.model import Priority
from appliance.store.config import SECRETS

_FORMAT = "rockling-backup"
# Raised when an older Rockling would misread the file. A new field with a default is no reason.
_VERSION = 1


class SavedKey(Struct):
    name: str
    digest: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}$", max_length=64)]
    hint: Annotated[str, Meta(max_length=16)]
    priority: Priority
    owner: bool
    added: Annotated[float, Meta(ge=0, le=1e11)]
    revoked: bool


class SavedRemote(Remote, frozen=True, kw_only=True):
    """Its `key` is always empty: it opens another server, and the file may lie anywhere."""

    needs_key: bool = False


class SavedModel(Preferences, frozen=True, kw_only=True):
    name: str
    # What its files can be pulled from. It may have one for the NPU and one for the CPU.
    sources: list[str] = []
    remote: SavedRemote | None = None


class Backup(Struct, kw_only=True):
    format: str
    version: Annotated[int, Meta(ge=1)]
    made_by: str = ""
    made: float = 0
    # Only those that differ from the defaults, and no secret.
    settings: dict[str, Any]
    # The names of the secrets that were set.
    left_out: list[str] = []
    keys: list[SavedKey]
    models: list[SavedModel]


def make_backup(config: Config, keys: Keys, library: Library, downloads: Downloads) -> Backup:
    defaults, active = msgspec.structs.asdict(Config()), library.all_active()
    # The first release kept sources in lower case, and their capitals only in its downloads.
    urls = [url for d in downloads.all.values() if d.state == "done" for url in d.urls]
    return Backup(
        format=_FORMAT,
        version=_VERSION,
        made_by=__version__,
        made=int(time.time()),
        settings={
            name: value
            for name, value in msgspec.structs.asdict(config).items()
            if value != defaults[name] and name not in SECRETS
        },
        left_out=sorted(name for name in SECRETS if getattr(config, name)),
        keys=msgspec.convert(list(keys.all.values()), list[SavedKey], from_attributes=True),
        models=[_saved(model, model.name in active, urls) for model in library.listed()],
    )


def check_format(document: dict[str, Any]) -> None:
    if document.get("format") != _FORMAT:
        raise not_a_backup(f"Its `format` is not {_FORMAT}")
    if isinstance(version := document.get("version"), int) and version > _VERSION:
        raise InvalidRequestError(
            f"This Rockling reads backups of version {_VERSION}, and this one's is "
            f"{str(version)[:20]}. Upgrade Rockling first.",
            param="version",
        )


def not_a_backup(sign: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"This is not a Rockling backup, or a damaged one. {sign}. Use the JSON file from the "
        "panel's Settings page.",
        param="format",
    )


def _saved(model: Model, active: bool, urls: list[str]) -> SavedModel:
    sources = filter(None, (file.spelled_source for file in model.files))
    pulled = (respelled(source, urls) for source in sources if not source.startswith("import:"))
    return SavedModel(
        name=model.name,
        sources=list(map(address_of, pulled)),
        remote=_without_key(model.remote) if model.remote else None,
        settings=model.changed_settings,
        aliases=model.aliases,
        active=active,
    )


def _without_key(remote: Remote) -> SavedRemote:
    fields = msgspec.structs.asdict(remote) | {"key": "", "needs_key": bool(remote.key)}
    return msgspec.convert(fields, SavedRemote)
