"""The daemon replaces a damaged database by itself, but the owner has to know what that cost."""

import time
from pathlib import Path

from appliance.board.findings import Situation, Verdict
from appliance.core.home import DAMAGE_DAYS, DAMAGE_DAYS_TOLD, DAMAGE_NOTE, DAMAGED


def check(situation: Situation) -> Verdict | None:
    folder = situation.home.root / DAMAGED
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
