"""Putting a backup into effect, in one transaction."""

import shlex
from collections.abc import Iterator
from itertools import count
from typing import Literal

import msgspec
from msgspec.structs import asdict, replace
from sqlmodel import Session, col, delete, select

from appliance.access.backup import Backup, SavedKey, SavedModel, SavedRemote
from appliance.access.keys import Keys, check_key_name
from appliance.chat.parser.rewriting import check_pattern
from appliance.chat.renderer.client import Renderer
from appliance.core.errors import InvalidRequestError, RocklingError
from appliance.engines.protocol import Remote
from appliance.engines.remote.address import base_urls
from appliance.models import records
from appliance.models.downloads.manager import Downloads
from appliance.models.downloads.requests import new_pull
from appliance.models.library import Library, check_together
from appliance.models.names import check_name
from appliance.models.records import Preferences
from appliance.settings import appliance, model
from appliance.settings.declarations import apply_changes, declarations
from appliance.store.config import SECRETS, Configuration, write_config
from appliance.store.tables import AliasRow, KeyRow, ModelRow


class PendingModel(msgspec.Struct):
    """One that the restore could not put to work at once."""

    name: str
    # A download has begun and may yet fail. The others are for the owner to bring.
    awaits: Literal["download", "files", "key"]
    note: str


async def restore(
    backup: Backup,
    config: Configuration,
    keys: Keys,
    library: Library,
    downloads: Downloads,
    renderer: Renderer,
) -> tuple[list[str], list[PendingModel]]:
    """What the owner should know, and the models that still wait. Bad input changes nothing."""
    models = [await _checked(saved, renderer) for saved in backup.models]
    defaults = dict.fromkeys(declarations(appliance.GROUPS).keys() - SECRETS)
    notes = list(_moved_aliases(models, library))
    absent: list[SavedModel] = []
    keyless: list[PendingModel] = []

    def write(session: Session) -> None:
        write_config(session, defaults | backup.settings, from_backup=True)
        notes.extend(filter(None, [_restore_key(session, key) for key in backup.keys]))
        for saved in models:
            found = library.models.get(saved.name)
            if saved.remote and not found:
                keyless.extend(filter(None, [_connect(session, saved.name, saved.remote)]))
            elif not found or found.problem:
                absent.append(saved)
            if session.get(ModelRow, saved.name):
                saved.apply(session, saved.name)

    required_keys = config.current.require_keys
    async with keys.naming:
        await library.change(write)
        await keys.load()
    await config.load()
    if required_keys and not config.current.require_keys:
        notes.append(
            "Apps on the home network now get in without a key, as when the backup was made. "
            "To require keys again, turn on require_keys."
        )
    if config.current.offers_oidc and not config.current.oidc_client_secret:
        notes.append(
            "A backup holds no secrets. If your provider gave one, set oidc_client_secret."
        )
    notes += (
        f"A backup holds no secrets. Set {name} again."
        for name in ("mqtt_url", "alert_url")
        if name in backup.left_out and not getattr(config.current, name)
    )
    pending = [*keyless, *_without_adapters([it for it in models if it not in absent], library)]
    return notes, pending + [await _fetch(saved, library, downloads) for saved in absent]


def _without_adapters(models: list[SavedModel], library: Library) -> Iterator[PendingModel]:
    for saved in models:
        if (found := library.models.get(saved.name)) and found.adapter_problem:
            yield PendingModel(saved.name, "files", found.adapter_problem)


def _moved_aliases(models: list[SavedModel], library: Library) -> Iterator[str]:
    for saved in models:
        for name in [*saved.aliases, saved.name] if saved.remote else saved.aliases:
            if (holder := library.holder_of(name)) and holder.name != saved.name:
                yield f"The backup takes the name {name} from {holder.name}, for {saved.name}."


def _restore_key(session: Session, saved: SavedKey) -> str | None:
    """A key that either side has revoked stays so. Keys made since the backup stay too."""
    if known := session.get(KeyRow, saved.digest):
        known.priority, known.revoked = saved.priority, known.revoked or saved.revoked
        if known.revoked and not saved.revoked:
            return f"The key {known.name} has been revoked since, and stays revoked."
        return None
    wanted = name = check_key_name(saved.name)
    taken = {key.name.casefold() for key in session.exec(select(KeyRow)) if not key.revoked}
    numbers = count(2)
    while name.casefold() in taken and not saved.revoked:
        name = f"{wanted[:56]}-{next(numbers)}"
    session.add(KeyRow(**asdict(replace(saved, name=name))))
    return None if name == wanted else f"Another key is named {wanted}, so this one is now {name}."


def _connect(session: Session, name: str, saved: SavedRemote) -> PendingModel | None:
    """Without asking its server, which may be off."""
    session.exec(delete(AliasRow).where(col(AliasRow.name) == name))
    records.add_remote(session, name, msgspec.convert(asdict(saved) | {"key": ""}, Remote))
    if not saved.needs_key:
        return None
    command = shlex.join(["rockling", "connect", saved.url, saved.model, "--name", name, "--key"])
    note = f"{name} needs its server's key, which a backup leaves out. Give it with: {command}"
    return PendingModel(name, "key", note)


async def _checked(saved: SavedModel, renderer: Renderer) -> SavedModel:
    name = check_name(saved.name)
    try:
        settings = apply_changes(model.GROUPS, {}, saved.settings, from_backup=True)
        check_together(model.ModelSettings.of(settings))
        if pattern := settings.get("cut"):
            check_pattern(str(pattern))
        if template := settings.get("template"):
            await renderer.try_out(str(template))
        if saved.remote and not _is_base_url(saved.remote.url):
            raise InvalidRequestError("Its `url` is not a server's address.", param="url")
        aliases = [check_name(alias) for alias in saved.aliases]
    except RocklingError as error:
        raise InvalidRequestError(f"For {name}: {error.message}", param=error.param) from None
    return replace(saved, name=name, settings=settings, aliases=aliases)


def _is_base_url(url: str) -> bool:
    return url in base_urls(url) or f"{url}/v1" in base_urls(url)


async def _fetch(saved: SavedModel, library: Library, downloads: Downloads) -> PendingModel:
    remedy = f"Add {saved.name} under that name, and restore once more for its settings."
    if not saved.sources:
        note = f"{saved.name} is not installed, and did not come from a download. {remedy}"
        return PendingModel(saved.name, "files", note)
    choices = Preferences(settings=saved.settings, aliases=saved.aliases, active=saved.active)
    try:
        for pull in [new_pull(library, source, saved.name, None, {}) for source in saved.sources]:
            pull.spec = replace(pull.spec, restored=choices)
            await downloads.add(pull)
    except RocklingError as error:
        note = f"{saved.name} cannot be downloaded. {error.message} {remedy}"
        return PendingModel(saved.name, "files", note)
    note = f"{saved.name} is being downloaded, and gets its settings when it arrives."
    return PendingModel(saved.name, "download", note)
