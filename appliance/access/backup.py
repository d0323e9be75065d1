"""The file that carries the owner's settings, keys and list of models to another installation."""

import time
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from appliance import __version__
from appliance.access.keys import Keys
from appliance.errors import InvalidRequestError
from appliance.models.choices import Choices
from appliance.models.library import Library
from appliance.models.model import Model
from appliance.models.sources.address import address_of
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


class SavedModel(Choices, frozen=True, kw_only=True):
    name: str
    # What its files can be pulled from. It may have one for the NPU and one for the CPU.
    sources: list[str] = []


class Backup(Struct, kw_only=True):
    format: str
    version: Annotated[int, Meta(ge=1)]
    made_by: str = ""
    made: float = 0
    # Only those that differ from the defaults, and no secret.
    settings: dict[str, Any]
    keys: list[SavedKey]
    models: list[SavedModel]


def make_backup(config: Config, keys: Keys, library: Library) -> Backup:
    defaults, active = msgspec.structs.asdict(Config()), library.active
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
        keys=msgspec.convert(list(keys.all.values()), list[SavedKey], from_attributes=True),
        models=[_saved(model, model is active) for model in library.listed()],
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


def _saved(model: Model, active: bool) -> SavedModel:
    pulled = (f.source for f in model.files if f.source and not f.source.startswith("import:"))
    return SavedModel(
        name=model.name,
        sources=list(map(address_of, pulled)),
        settings=model.changed_settings,
        aliases=model.aliases,
        active=active,
    )
