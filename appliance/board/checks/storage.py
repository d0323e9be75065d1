"""The checks of the disks, and of the database that is kept on them."""

import os
import time
from datetime import datetime
from pathlib import Path

from appliance.board.findings import CheckContext, Verdict
from appliance.board.models_disk import ModelsDisk
from appliance.board.storage import nearest_existing, on_sd_card, space
from appliance.core.home import BACKUPS, DAMAGE_DAYS, DAMAGE_DAYS_TOLD, DAMAGE_NOTE, DAMAGED
from appliance.core.units import MB, format_size

_FULL = 100 * MB
_ONE_SMALL_MODEL = 2000 * MB
_MAKE_ROOM = "Remove a model with `rockling rm`, or point ROCKLING_MODELS at a larger disk."
_OVERDUE_SECONDS = 2 * 86400


def check_disk(context: CheckContext) -> Verdict:
    """The models and the database both need a disk that takes writes."""
    if absence := ModelsDisk(context.home).absence():
        return absence
    models = _check_folder(context.home.models, "the models", _ONE_SMALL_MODEL)
    state = _check_folder(context.home.root, "Rockling's state", _FULL)
    return state if state.level == "failure" and models.level != "failure" else models


def _check_folder(folder: Path, content: str, ample: int) -> Verdict:
    room, existing = space(folder), nearest_existing(folder)
    if room is None or not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        remedy = "Check that its disk is mounted for writing, and who owns the folder."
        return Verdict("failure", f"Rockling cannot write {content} to {folder}.", remedy)
    reading = f"{format_size(room.available)} of {format_size(room.total)} is free for {content}."
    if room.available >= ample:
        return Verdict("ok", reading)
    return Verdict(
        "failure" if room.available < _FULL else "warning", f"Only {reading}", _MAKE_ROOM
    )


def check_sd_card(context: CheckContext) -> Verdict | None:
    """A model takes a minute or more to load from an SD card."""
    if not on_sd_card(context.home.models):
        return None
    return Verdict(
        "warning",
        "The models are on an SD card, which loads them slowly and wears out.",
        "Move them to an SSD, and point ROCKLING_MODELS at it.",
    )


def check_database(context: CheckContext) -> Verdict | None:
    """The daemon replaces a damaged database by itself, but the owner must know what that cost."""
    folder = context.home.root / DAMAGED
    notes = folder.glob(f"*/{DAMAGE_NOTE}")
    note = min(notes, key=lambda note: (_days_old(note), -note.stat().st_mtime), default=None)
    if note is None or _days_old(note) >= DAMAGE_DAYS_TOLD:
        return None
    return Verdict(
        "warning",
        note.read_text(errors="replace"),
        "Look over your settings, keys and password, and check the disk and the power supply. "
        f"This notice goes after {DAMAGE_DAYS_TOLD} days, or when you delete {folder}.",
    )


def _days_old(note: Path) -> float:
    """Damage is found after a power cut, just when a board's clock is years behind."""
    try:
        return len(note.with_name(DAMAGE_DAYS).read_bytes().split()) - 1
    except FileNotFoundError:  # The first release did not count.
        return abs(time.time() - note.stat().st_mtime) / 86400


def check_backups(context: CheckContext) -> Verdict | None:
    """A backup that has quietly stopped being written is missed only when it is needed."""
    home, folder = context.home, context.home.root / BACKUPS
    files = (home.database.with_name(f"{home.database.name}-wal"), home.database)
    changed = next((file.stat().st_mtime for file in files if file.exists()), None)
    if changed is None:
        return None
    remedy = f"Check that {folder} can be written, and that its disk has room."
    # The nearest and not the latest, which a clock that was ahead may have dated.
    written = (file.stat().st_mtime for file in folder.glob("daily-*.db"))
    newest = min(written, key=lambda moment: abs(changed - moment), default=None)
    if newest is None:
        return Verdict("warning", "The database has no backup.", remedy)
    message = f"The database was last backed up on {datetime.fromtimestamp(newest):%Y-%m-%d %H:%M}."
    if abs(changed - newest) > _OVERDUE_SECONDS:
        return Verdict("warning", message, remedy)
    return Verdict("ok", message)
