"""What the owner learns of a request, in the same words on a page and in a terminal."""

from msgspec import Struct

from appliance.core.errors import Canceller
from appliance.core.units import format_lapse
from appliance.serving.recorder import Passage
from appliance.settings.model import Priority

_CANCELLERS = {"app": "the app", "owner": "the owner", "rockling": "Rockling"}


class RequestView(Struct):
    id: str
    app: str
    model: str | None
    engine: str | None
    priority: Priority
    state: str
    seconds: float
    prompt_tokens: int
    completion_tokens: int
    address: str
    has_key: bool
    # While it reads, the share of its prompt that is done. Where the engine does not tell, this is
    # a guess from the model's speed so far, as `seconds_left` always is.
    progress: float | None
    seconds_left: float | None


class RecentView(Struct):
    id: str
    time: float
    app: str
    address: str
    route: str
    model: str | None
    engine: str | None
    priority: Priority
    # Seconds after `time`.
    wait: float | None
    first_token: float | None
    seconds: float
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    cached_share: float | None
    # Tokens a second.
    reading_speed: float | None
    writing_speed: float | None
    # Why the reply ended, or the error's code.
    outcome: str
    failed: bool
    cache_hint: str | None
    # Needless target arguments that were taken out of its calls to Home Assistant.
    dropped_arguments: list[str]
    # Rows outlast an upgrade, so a field that is added needs a default.
    has_key: bool = False
    # The model's name as the app spelt it, and whether `model` answered because that one failed.
    asked_for: str | None = None
    stood_in: bool = False
    # It failed before any work was done on it, by the app's fault or for a limit.
    refused: bool = False
    # How many alike have got nothing. The id is the first one's, and the rest the last one's.
    times: int = 1
    reason: str | None = None
    cancelled_by: Canceller | None = None
    # How many were offered. Each list has the first 64 names.
    tool_count: int = 0
    tools_offered: list[str] = []
    tools_called: list[str] = []
    # Those called earlier in the same turn, whose results it brought.
    tool_results: list[str] = []

    @property
    def ending(self) -> str:
        """`outcome` in the owner's words."""
        if self.cancelled_by:
            return f"stopped by {_CANCELLERS[self.cancelled_by]}"
        if self.failed:
            times = f" {self.times:,} times" if self.times > 1 else ""
            return ("refused" if self.refused else "failed") + times
        return "cut at the limit" if self.outcome == "length" else "done"

    @property
    def only_talked(self) -> bool:
        """It could have called a tool, so whatever it claims to have done was not done."""
        has_tools = self.tool_count > 0 and self.outcome == "stop"
        return has_tools and not (self.tools_called or self.tool_results)


class RecentDetails(RecentView):
    # Only while it is recorded.
    text: list[Passage] | None = None

    def facts(self) -> list[tuple[str, str]]:
        """All that there is to say, but for its time and its text."""
        unnamed = self.tool_count - len(self.tools_offered)
        facts = {
            "Outcome": f"{self.ending} ({self.outcome})" if self.failed else self.ending,
            "Reason": self.reason,
            "App": _listed(self.app, "by its key" if self.has_key else "without a key"),
            "Address": self.address,
            "Route": self.route,
            "Asked for": self.asked_for,
            "Model": _listed(self.model, self.stood_in and "as a fail-over"),
            "Engine": self.engine,
            "Priority": self.priority != "normal" and self.priority,
            "Waited": self.wait and format_lapse(self.wait),
            "First token": self.first_token and format_lapse(self.first_token),
            "Total": format_lapse(self.seconds),
            "Prompt": _listed(
                self.prompt_tokens and f"{self.prompt_tokens:,} tokens",
                self.cached_tokens and f"{self.cached_tokens:,} of them cached",
                self.reading_speed and f"{self.reading_speed:,.0f} a second",
            ),
            "Cache": self.cache_hint,
            "Reply": _listed(
                self.completion_tokens and f"{self.completion_tokens:,} tokens",
                self.writing_speed and f"{self.writing_speed:,.1f} a second",
            ),
            "Tools offered": _listed(*self.tools_offered, unnamed and f"and {unnamed} more"),
            "Results of": _listed(*self.tool_results),
            "Tools called": _listed(*self.tools_called) or (self.tool_count and "none"),
            "Dropped": _listed(*self.dropped_arguments),
            "Id": self.id,
        }
        return [(name, str(value)) for name, value in facts.items() if value]


class RecordingView(Struct):
    # How many more requests will be recorded, and the ids of those that have been.
    wanted: int
    recorded: list[str]


def keyless_address(request: RequestView | RecentView) -> str | None:
    """Without a key, an app's name is only what it calls itself."""
    return None if request.has_key or request.app == request.address else request.address


def _listed(*pieces: object) -> str:
    return ", ".join(str(piece) for piece in pieces if piece)
