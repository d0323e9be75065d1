"""The last requests, without their text. They outlast a restart, but are seldom written."""

import asyncio
import math
import re
import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import asdict, replace

from appliance.core.errors import NotFoundError, RocklingError, without_relayed
from appliance.core.state_file import read_sealed, write_sealed
from appliance.serving.recorder import Recorder
from appliance.serving.tracker import Ended, RequestStats
from appliance.status.request_views import RecentDetails, RecentView

_MOST = 200
# Anyone can be turned away, as often as they like, and must not push out all that was served.
_MOST_TURNED_AWAY = 50
# A lone request is saved at once. However many follow, an SD card gets 288 writes a day at most.
_SECONDS_BETWEEN_SAVES = 300
# What callers have a say in is cut, which bounds the file.
_MOST_TOOLS, _LONGEST_NAME, _LONGEST_REASON = 64, 64, 400


class Activity:
    def __init__(self, file: Path, recorder: Recorder) -> None:
        self._file = file
        self._recorder = recorder
        # Oldest first. The key is the id, or for those turned away, all that they have in common.
        self._rows = read_sealed(file, dict[str, RecentView]) or {}
        self._has_new_row = False
        self._saved_at = -math.inf

    def recent(self) -> list[RecentView]:
        return [*reversed(self._rows.values())]

    def details(self, typed_id: str) -> RecentDetails:
        start = typed_id.strip().lower()[-24:]  # A dialect puts its prefix before the id.
        found = [row for row in self._rows.values() if row.id.startswith(start)]
        if len(found) != 1:
            raise NotFoundError(
                f"{'More than one' if found else 'None'} of the last {_MOST} requests that have "
                f"ended has an id that starts with {typed_id[:60]!r}."
            )
        transcript = self._recorder.transcripts.get(found[0].id)
        text = [*transcript.prompt, *transcript.reply] if transcript else None
        return RecentDetails(**asdict(found[0]), text=text)

    def add(self, ended: Ended) -> None:
        row = _row(ended)
        got_nothing = row.failed and row.first_token is None and not row.cancelled_by
        if got_nothing and row.id not in self._recorder.transcripts:
            self._fold(row)
        else:
            self._keep(row.id, row)

    def add_turned_away(self, stats: RequestStats, error: RocklingError) -> None:
        """For one that was never tracked."""
        self._fold(_row(Ended(stats, error)))

    async def save_if_due(self) -> None:
        if self._has_new_row and time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_SAVES:
            await self.save()

    async def save(self) -> None:
        if self._rows:
            self._has_new_row, self._saved_at = False, time.monotonic()
            with suppress(OSError):
                await asyncio.to_thread(write_sealed, self._file, dict(self._rows))

    def _fold(self, row: RecentView) -> None:
        """Apps try again and again, so repeats share a row, whatever figures the reason has."""
        reason = re.sub(r"\d+", "", row.reason or "")
        key = repr((row.app, row.address, row.route, row.asked_for, row.outcome, reason))
        if earlier := self._rows.pop(key, None):
            # The owner may have its page open, and a count is not worth a write.
            self._rows[key] = replace(row, id=earlier.id, times=earlier.times + 1)
            return
        others = [key for key, row in self._rows.items() if key != row.id]
        if len(others) >= _MOST_TURNED_AWAY:
            del self._rows[others[0]]
        self._keep(key, row)

    def _keep(self, key: str, row: RecentView) -> None:
        self._rows[key], self._has_new_row = row, True
        if len(self._rows) > _MOST:
            del self._rows[next(it for it in self._rows if it not in self._recorder.transcripts)]


def _row(ended: Ended) -> RecentView:
    stats, usage, error = ended.stats, ended.stats.usage, ended.error
    is_refusal = error is not None and error.status < 500 and not ended.cancelled_by
    return RecentView(
        id=stats.id,
        time=time.time() - stats.age,
        app=stats.app,
        address=stats.address,
        route=stats.route,
        model=stats.model,
        engine=stats.engine,
        priority=stats.priority,
        wait=stats.started,
        first_token=stats.first_token,
        seconds=stats.age,
        prompt_tokens=usage.prompt_tokens,
        cached_tokens=usage.cached_tokens,
        completion_tokens=usage.completion_tokens,
        cached_share=usage.cached_tokens / usage.prompt_tokens if usage.prompt_tokens else None,
        reading_speed=stats.reading_speed if stats.first_token or not error else None,
        writing_speed=stats.writing_speed,
        outcome=error.code if error else stats.outcome or "ok",
        failed=error is not None,
        cache_hint=stats.cache_hint,
        dropped_arguments=sorted(stats.dropped_arguments),
        has_key=stats.key is not None,
        asked_for=stats.asked_for,
        stood_in="failover" in stats.notices,
        refused=is_refusal and stats.started is None,
        reason=without_relayed(error.message)[:_LONGEST_REASON] if error else None,
        cancelled_by=ended.cancelled_by,
        tool_count=len(stats.tools_offered),
        tools_offered=_names(stats.tools_offered),
        tools_called=_names(stats.tools_called),
        tool_results=_names(stats.tool_results),
    )


def _names(names: list[str]) -> list[str]:
    return [name[:_LONGEST_NAME] for name in names[:_MOST_TOOLS]]
