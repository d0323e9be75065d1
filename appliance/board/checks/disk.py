"""The models and the database both need a disk that takes writes."""

import os
from pathlib import Path

from appliance.board.findings import Situation, Verdict
from appliance.board.models_disk import ModelsDisk
from appliance.board.storage import nearest_existing, space
from appliance.core.units import MB, format_size

_FULL = 100 * MB
_ONE_SMALL_MODEL = 2000 * MB
_MAKE_ROOM = "Remove a model with `rockling rm`, or point ROCKLING_MODELS at a larger disk."


def check(situation: Situation) -> Verdict:
    if absence := ModelsDisk(situation.home).absence():
        return absence
    models = _folder(situation.home.models, "the models", _ONE_SMALL_MODEL)
    state = _folder(situation.home.root, "Rockling's state", _FULL)
    return state if state.level == "failure" and models.level != "failure" else models


def _folder(folder: Path, content: str, ample: int) -> Verdict:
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
