"""Stands between Home Assistant and a server, to see what passes and to end a loop of calls."""

from dataclasses import dataclass, field

import httpx

from bench.command.wire import Call, Request, Usage, calls_in, refusal, reply, usage_in
from bench.servers.base import loopback

_PATIENCE_SECONDS = 3600


@dataclass
class Exchange:
    """What passed for one sentence."""

    calls: list[Call] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)
    cut_off: bool = False
    failure: str | None = None


class Relay:
    def __init__(self, url: str, max_replies: int) -> None:
        self._max_replies = max_replies
        self.begin(url)

    def begin(self, url: str) -> Exchange:
        self._url = url
        self.exchange = Exchange()
        return self.exchange

    def answer(self, request: Request) -> bytes:
        replies = calls_in(request)
        self.exchange.calls = [call for calls in replies for call in calls]
        if len(replies) >= self._max_replies:
            self.exchange.cut_off = True
            return reply(request, "That took too many tries.")
        if request.get("stream"):
            request["stream_options"] = {"include_usage": True}
        try:
            response = loopback.post(
                f"{self._url}/v1/chat/completions", json=request, timeout=_PATIENCE_SECONDS
            )
        except httpx.TransportError as error:
            return self._fail(request, repr(error))
        if not response.is_success:
            return self._fail(request, f"HTTP {response.status_code}: {response.text[:300]}")
        if usage := usage_in(response.content):
            self.exchange.usage.append(usage)
        return response.content

    def _fail(self, request: Request, reason: str) -> bytes:
        self.exchange.failure = reason
        return refusal(request, reason)
