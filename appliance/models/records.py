"""The library's queries and changes, each within one transaction."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from sqlmodel import Session, col, delete, func, select, update

from appliance.core.errors import ConflictError, ModelNotFoundError
from appliance.engines.protocol import Remote
from appliance.models.model import Model, ModelFile
from appliance.store.tables import AliasRow, FileRow, ModelRow


def read_models(session: Session, folder: Path, disk_problem: str | None) -> dict[str, Model]:
    files, aliases = defaultdict(list), defaultdict(list)
    for file in session.exec(select(FileRow).order_by(FileRow.path)):
        files[file.model].append((file.adapter, ModelFile.of(file, folder, disk_problem)))
    for alias in session.exec(select(AliasRow).order_by(AliasRow.name)):
        aliases[alias.model].append(alias.name)
    rows = session.exec(select(ModelRow).order_by(ModelRow.name))
    return {row.name: Model.of(row, files[row.name], aliases[row.name]) for row in rows}


def model_row(session: Session, name: str) -> ModelRow:
    row = session.get(ModelRow, name)
    if row is None:
        raise ModelNotFoundError(f"{name} has just been removed. See `rockling list`.")
    return row


def activate(session: Session, name: str) -> None:
    """In place of the model that has had its role."""
    models = read_models(session, Path(), None)
    role = models[model_row(session, name).name].role
    rivals = col(ModelRow.name).in_([it.name for it in models.values() if it.role == role])
    session.exec(update(ModelRow).where(rivals).values(active=col(ModelRow.name) == name))


def name_taken(name: str, what: str) -> ConflictError:
    return ConflictError(
        f"The name {name} belongs to {what}. Choose another name, or remove that first.",
        param="name",
    )


def add_file(session: Session, file: FileRow, settings: Mapping[str, object]) -> None:
    """Put `file` into the model that it names, in place of one that is missing."""
    if session.get(AliasRow, file.model):
        raise name_taken(file.model, "an alias")
    if file.adapter:
        model = model_row(session, file.model)
    else:
        defaults = file.findings.get("defaults", {})
        model = session.get(ModelRow, file.model) or _new_model(session, file.model, defaults)
        model.working_engine = None
    if model.remote:
        raise name_taken(file.model, "a model on another server")
    for other in _conflicting_files(session, file):
        if not (other.missing or _problem(other)):
            raise name_taken(file.adapter or file.model, "a different file")
        session.delete(other)
    model.settings = {**model.settings, **settings}
    session.add(model)
    session.flush()
    session.add(file)
    session.flush()


def define_model(
    session: Session,
    name: str,
    kept: Collection[str],
    files: list[FileRow],
    settings: dict[str, Any],
) -> None:
    """It has only these settings, and of its files those at `kept`. Aliases stay, and its role."""
    others = (col(FileRow.model) == name) & col(FileRow.path).not_in(kept)
    session.exec(delete(FileRow).where(others))
    for file in files:
        add_file(session, file, {})
    model_row(session, name).settings = settings


def set_license(session: Session, name: str, text: str) -> None:
    for file in session.exec(select(FileRow).where(FileRow.model == name)):
        file.findings = {**file.findings, "license": text}


def add_remote(
    session: Session, name: str, remote: Remote, settings: Mapping[str, object] | None = None
) -> None:
    """In place of a remote model of that name, whose settings stay unless others are given."""
    if session.get(AliasRow, name):
        raise name_taken(name, "an alias")
    model = session.get(ModelRow, name)
    if model and not model.remote:
        raise name_taken(name, "a model on this machine")
    model = model or _new_model(session, name, {})
    model.remote = msgspec.to_builtins(remote)
    model.settings = model.settings if settings is None else dict(settings)
    session.add(model)


def add_found_file(session: Session, file: FileRow) -> None:
    """Add a file that the owner copied in, numbering its name if that is taken."""
    wanted = file.model
    for number in count(2):
        model = session.get(ModelRow, file.model)
        # A bad file must not join a model, to be deleted with it one day.
        if _problem(file) or (model and model.remote):
            in_use = model is not None
        else:
            in_use = any(not other.missing for other in _conflicting_files(session, file))
        if not in_use and not session.get(AliasRow, file.model):
            break
        file.model = f"{wanted}-{number}"
    add_file(session, file, {})


def _new_model(session: Session, name: str, settings: dict[str, Any]) -> ModelRow:
    """Never dated before another, since the first is the default and the clock may be behind."""
    model = ModelRow(name=name, settings=settings)
    newest = session.exec(select(func.max(ModelRow.added))).one()
    model.added = max(model.added, (newest or 0) + 0.001)
    return model


def _conflicting_files(session: Session, file: FileRow) -> list[FileRow]:
    """The files that cannot share a model with `file`."""
    siblings = session.exec(select(FileRow).where(FileRow.model == file.model))
    return [
        other
        for other in siblings
        if other.adapter == file.adapter
        and (other.findings["format"] == file.findings["format"] or _problem(other))
    ]


def _problem(file: FileRow) -> bool:
    return bool(file.findings.get("problem"))


class Preferences(Struct, frozen=True, kw_only=True):
    """What the owner has chosen for a model, apart from its files."""

    # Only those that differ from the defaults.
    settings: dict[str, Any] = {}
    aliases: list[str] = []
    active: bool = False

    def apply(self, session: Session, name: str) -> None:
        """An alias gives way to a model of that name."""
        row = model_row(session, name)
        row.settings, row.working_engine = self.settings, None
        session.exec(delete(AliasRow).where(col(AliasRow.model) == name))
        for alias in self.aliases:
            if not session.get(ModelRow, alias):
                session.merge(AliasRow(name=alias, model=name))
        if self.active:
            activate(session, name)
