"""The daemon replaces a damaged database by itself, but the owner has to know what that cost."""

import time

from appliance.board.findings import Situation, Verdict
from appliance.home import DAMAGE_NOTE, DAMAGED

_DAYS_TOLD = 14


def check(situation: Situation) -> Verdict | None:
    folder = situation.home.root / DAMAGED
    notes = folder.glob(f"*/{DAMAGE_NOTE}")
    note = max(notes, key=lambda note: note.stat().st_mtime, default=None)
    if note is None or time.time() - note.stat().st_mtime > _DAYS_TOLD * 86400:
        return None
    return Verdict(
        "warning",
        note.read_text(errors="replace"),
        "Look over your settings, keys and password, and check the disk and the power supply. "
        f"This notice goes after {_DAYS_TOLD} days, or when you delete {folder}.",
    )
