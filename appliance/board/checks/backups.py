"""A backup that has quietly stopped being written is missed only when it is needed."""

from datetime import datetime

from appliance.board.findings import Situation, Verdict
from appliance.home import BACKUPS

_OVERDUE_SECONDS = 2 * 86400


def check(situation: Situation) -> Verdict | None:
    home, folder = situation.home, situation.home.root / BACKUPS
    live = [file.stat().st_mtime for file in home.root.glob(f"{home.database.name}*")]
    if not live:
        return None
    remedy = f"Check that {folder} can be written, and that its disk has room."
    newest = max((file.stat().st_mtime for file in folder.glob("daily-*.db")), default=None)
    if newest is None:
        return Verdict("warning", "The database has no backup.", remedy)
    message = f"The database was last backed up on {datetime.fromtimestamp(newest):%Y-%m-%d %H:%M}."
    if max(live) - newest > _OVERDUE_SECONDS:
        return Verdict("warning", message, remedy)
    return Verdict("ok", message)
