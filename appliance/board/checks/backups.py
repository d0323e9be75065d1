"""A backup that has quietly stopped being written is missed only when it is needed."""

from datetime import datetime

from appliance.board.findings import Situation, Verdict
from appliance.core.home import BACKUPS

_OVERDUE_SECONDS = 2 * 86400


def check(situation: Situation) -> Verdict | None:
    home, folder = situation.home, situation.home.root / BACKUPS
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
