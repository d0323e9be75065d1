"""A text as llama-server writes it: pieces of `content`, then one with `stop` and the counts."""

from appliance.api.encoding import EVENT_STREAM, SSE_HEARTBEAT, Json, data_event, token_odds
from appliance.api.errors import openai_error
from appliance.core.errors import RocklingError
from appliance.core.events import Event, Finish, Text, Usage
from appliance.core.request import Request
from appliance.serving.tracker import RequestStats


class ContentEncoder:
    stream_type = EVENT_STREAM

    def __init__(self, request: Request, stats: RequestStats) -> None:
        self._request = request
        self._stats = stats
        self._finishes: list[Finish] = []

    def opening(self, usage: Usage) -> bytes:
        return b""

    def heartbeat(self) -> bytes:
        return SSE_HEARTBEAT

    def slice(self, events: list[Event]) -> bytes:
        self._finishes += [event for event in events if isinstance(event, Finish)]
        return b"".join(data_event(_piece(event)) for event in events if isinstance(event, Text))

    def closing(self, usage: Usage) -> bytes:
        return b"".join(data_event(self._last(finish, [], usage)) for finish in self._finishes)

    def failure(self, error: RocklingError) -> bytes:
        return data_event(openai_error(error))

    def whole(self, events: list[Event], usage: Usage) -> Json | list[Json]:
        finishes = sorted((e for e in events if isinstance(e, Finish)), key=lambda e: e.choice)
        results = [self._last(finish, events, usage) for finish in finishes]
        return results if len(results) > 1 else results[0]

    def _last(self, finish: Finish, events: list[Event], usage: Usage) -> Json:
        """The counts are those of the whole request."""
        texts = (e for e in events if isinstance(e, Text) and e.choice == finish.choice)
        word = finish.stop_string
        return _piece(next(texts, Text(finish.choice, ""))) | {
            "stop": True,
            "model": self._request.model,
            "stop_type": "limit" if finish.reason == "length" else "word" if word else "eos",
            "stopping_word": word or "",
            "truncated": "trimmed" in self._stats.notices,
            "tokens_evaluated": usage.prompt_tokens,
            "tokens_cached": usage.cached_tokens,
            "tokens_predicted": usage.completion_tokens,
            "timings": self._timings(usage),
        }

    def _timings(self, usage: Usage) -> Json:
        total = self._stats.age
        first_token = self._stats.first_token or total
        started = min(self._stats.started or 0, first_token)
        return {
            "cache_n": usage.cached_tokens,
            **_timing("prompt", usage.prompt_tokens - usage.cached_tokens, first_token - started),
            **_timing("predicted", usage.completion_tokens, total - first_token),
        }


def _timing(stage: str, tokens: int, seconds: float) -> Json:
    return {
        f"{stage}_n": tokens,
        f"{stage}_ms": seconds * 1000,
        f"{stage}_per_token_ms": seconds * 1000 / tokens if tokens else 0,
        f"{stage}_per_second": tokens / seconds if seconds else 0,
    }


def _piece(text: Text) -> Json:
    piece: Json = {"index": text.choice, "content": text.text, "stop": False}
    odds = [token_odds(token) for token in text.tokens]
    return piece | {"completion_probabilities": odds} if odds else piece
