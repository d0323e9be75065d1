"""Posting each finding once as it appears and once as it clears, whatever restarts lie between."""

import asyncio
import hashlib
import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import httpx
from msgspec import Struct
from msgspec.structs import replace

from appliance.board.findings import LEVELS, Finding
from appliance.core.errors import RemoteError
from appliance.core.http_client import direct_client
from appliance.core.state_file import read_json, write_json

_TIMEOUT_SECONDS = 10
# Heat comes and goes with the work. What has cleared once today has to stay away for this long.
_SECONDS_AFTER_A_RELAPSE, _DAY = 900, 86400
# After a start, some findings take a while to be found again.
_SECONDS_AFTER_A_START = 60
# A model that is out for less has had a hiccup, as when its server restarts.
_SECONDS_BEFORE_TELLING = {"model": 120}
# A webhook reads the JSON, and these have ntfy make its notification from that.
_FOR_NTFY = {"X-Template": "yes", "X-Title": "{{.title}}", "X-Message": "{{.message}}"}
_PRIORITIES = {"ok": "low", "warning": "default", "failure": "high"}
_EMOJI = {"ok": "white_check_mark", "warning": "warning", "failure": "rotating_light"}


class _Told(Struct):
    # A digest of the address, since another receiver has heard nothing yet.
    receiver: str = ""
    findings: dict[str, Finding] = {}


class Alerts:
    def __init__(self, file: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self._file = file
        self._clock = clock
        self._started = clock()
        self._told = read_json(file, _Told) or _Told()
        self._found_at: dict[str, float] = {}
        self._seen_at: dict[str, float] = {}
        self._cleared_at: dict[str, float] = {}

    async def tell(self, url: str, sender: str, findings: list[Finding]) -> None:
        """Post what has changed. If that fails, the next call tries again."""
        if (receiver := hashlib.sha256(url.encode()).hexdigest()) != self._told.receiver:
            self._told = _Told(receiver)
        for key, finding in self._news(findings):
            if finding.level == "ok":
                await post(url, f"{sender}: cleared", finding)
                del self._told.findings[key]
            else:
                await post(url, f"{sender}: {finding.level}", finding)
                self._told.findings[key] = finding
            with suppress(OSError):  # A full disk is the very thing to tell of.
                await asyncio.to_thread(write_json, self._file, self._told)

    def _news(self, findings: list[Finding]) -> Iterator[tuple[str, Finding]]:
        """Only the level counts, since a message has figures that change all the time."""
        told = self._told.findings
        troubles = {f"{it.check} {it.subject or ''}": it for it in findings if it.level != "ok"}
        self._found_at = {key: self._found_at.get(key, self._clock()) for key in troubles}
        for key, latest in (told | troubles).items():
            change = _gravity(troubles.get(key)) - _gravity(told.get(key))
            if change >= 0:
                self._seen_at[key] = self._clock()
            if change > 0 and self._has_lasted(key, latest):
                yield key, latest
            elif change < 0 and self._has_stayed_away(key):
                yield key, troubles.get(key) or _cleared(latest)
                self._cleared_at[key] = self._clock()

    def _has_lasted(self, key: str, finding: Finding) -> bool:
        return self._clock() - self._found_at[key] >= _SECONDS_BEFORE_TELLING.get(finding.check, 0)

    def _has_stayed_away(self, key: str) -> bool:
        now = self._clock()
        if key not in self._seen_at:
            return now - self._started >= _SECONDS_AFTER_A_START
        has_relapsed = now - self._cleared_at.get(key, -math.inf) < _DAY
        return not has_relapsed or now - self._seen_at[key] >= _SECONDS_AFTER_A_RELAPSE


def _cleared(finding: Finding) -> Finding:
    return replace(finding, level="ok", message=f"No longer so: {finding.message}", remedy=None)


def _gravity(finding: Finding | None) -> int:
    return LEVELS.index(finding.level) if finding else 0


async def post(url: str, title: str, finding: Finding) -> None:
    """Its errors say nothing of the address, and nothing that the receiver has said."""
    body = {
        "title": title,
        "message": "\n".join(filter(None, [finding.message, finding.remedy])),
        "check": finding.check,
        "subject": finding.subject,
        "level": finding.level,
    }
    marks = {"X-Priority": _PRIORITIES[finding.level], "X-Tags": _EMOJI[finding.level]}
    try:
        async with (
            asyncio.timeout(_TIMEOUT_SECONDS),
            await asyncio.to_thread(direct_client, httpx.AsyncClient, url, timeout=None) as client,
            client.stream("POST", url, json=body, headers=_FOR_NTFY | marks) as response,
        ):
            if response.is_success:
                return
            fault = f"answers with status {response.status_code}"
    except TimeoutError:
        fault = f"gave no answer in {_TIMEOUT_SECONDS} s"
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        fault = "has no trusted HTTPS" if "SSL" in str(error) else "cannot be reached"
    raise RemoteError(f"The receiver of alerts {fault}.", param="alert_url")
