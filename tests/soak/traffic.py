"""Sixteen clients that send a seeded mix of requests, and judge how each one ends."""

import json
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

import httpx

CLIENTS = 16
ANSWERED, HUNG_UP, REFUSED = "answered", "hung up by the client", "refused, as it had to be"
NAMED_ERROR, CLOSED = "a named error", "closed by a kill of the daemon"

_SECONDS_UNTIL_A_HANG = 300
_WORDS = ["the", "lamp", "kitchen", "hello", "world", "and", "Zoë", "🙂", "<|im_end|>", "42"]
_SWITCH = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}


class Order(NamedTuple):
    path: str
    body: dict | None
    # What a complete answer contains, near its end if it is a stream.
    mark: str = ""
    ending: str = ANSWERED


def prose(chance, words):
    return " ".join(chance.choices(_WORDS, k=words))


def any_order(chance, embeds):
    """A few apps each repeat a long system prompt, so that the cache has work."""
    system, text = prose(random.Random(chance.randrange(4)), 50), prose(chance, 8)
    user, model = [{"role": "user", "content": text}], {"model": "default"}
    chat = model | {"messages": [{"role": "system", "content": system}, *user], "max_tokens": 8}
    claude = model | {"system": system, "messages": user, "max_tokens": 8}
    ollama = model | {"options": {"num_predict": 8}}
    stream, endless = {"stream": True}, {"stream": True, "max_tokens": 2000, "ignore_eos": True}
    tools = [{"type": "function", "function": {"name": "lamp", "parameters": _SWITCH}}]
    schema = {"type": "json_schema", "json_schema": {"name": "lamp", "schema": _SWITCH}}
    orders = [
        Order("/v1/chat/completions", chat, '"finish_reason"'),
        Order("/v1/chat/completions", chat | stream, "data: [DONE]"),
        Order("/v1/chat/completions", chat | {"n": 2}, '"index":1'),
        Order("/v1/chat/completions", chat | {"tools": tools}, '"finish_reason"'),
        Order("/v1/chat/completions", chat | {"response_format": schema}, '"finish_reason"'),
        Order("/v1/completions", model | {"prompt": text, "max_tokens": 8}, '"finish_reason"'),
        Order("/v1/responses", model | {"input": text, "max_output_tokens": 16}, '"output"'),
        Order("/v1/messages", claude, '"stop_reason"'),
        Order("/v1/messages", claude | stream, "event: message_stop"),
        Order("/api/chat", ollama | {"messages": chat["messages"]}, '"done":true'),
        Order("/api/generate", ollama | {"prompt": text, "stream": False}, '"done":true'),
        Order("/tokenize", model | {"content": text}, '"tokens"'),
        Order(chance.choice(["/api/tags", "/api/ps", "/v1/models", "/metrics"]), None),
        Order("/v1/chat/completions", chat | endless, ending=HUNG_UP),
        Order("/v1/completions", model | {"prompt": system} | endless, ending=HUNG_UP),
        Order("/v1/chat/completions", chat | {"model": "absent"}, ending=REFUSED),
        Order("/v1/completions", model | {"prompt": text * 400}, ending=REFUSED),
    ]
    if embeds:
        orders.append(Order("/v1/embeddings", {"model": "embedder", "input": [text]}, '"data"'))
    return chance.choice(orders)


class Traffic:
    def __init__(self, daemon, seed):
        self.endings = Counter()
        self._daemon = daemon
        self._chance = random.Random(seed)
        self._clients = ThreadPoolExecutor(CLIENTS)
        self._pending = []
        self._open = threading.Event()
        self._killed = set()
        limits = httpx.Limits(max_keepalive_connections=0)
        self._http = httpx.Client(timeout=_SECONDS_UNTIL_A_HANG, limits=limits, trust_env=False)
        self.resume()

    def close(self):
        self._clients.shutdown(wait=False, cancel_futures=True)
        self._open.set()

    def send(self, count, *, embeds=True):
        orders = [any_order(self._chance, embeds) for _ in range(count)]
        self._pending += [self._clients.submit(self._attempt, order) for order in orders]

    def wait(self, leaving=0):
        """Until no more than `leaving` requests are still to end. Raises if one ended wrongly."""
        while len(self._pending) > leaving:
            ended, rest = wait(self._pending, return_when="FIRST_COMPLETED")
            self.endings.update(request.result() for request in ended)
            self._pending = list(rest)

    def expect_a_kill(self):
        """Requests under way may now lose their connection. The others wait for `resume`."""
        self._open.clear()
        self._killed.add(self._daemon.process)

    def resume(self):
        self._target = self._daemon.process, self._daemon.url
        self._open.set()

    def _attempt(self, order):
        self._open.wait()
        process, url = self._target
        method = "POST" if order.body else "GET"
        try:
            with self._http.stream(method, url + order.path, json=order.body) as response:
                if order.ending == HUNG_UP and response.is_success:
                    next(response.iter_bytes())
                    return HUNG_UP
                response.read()
        except (httpx.NetworkError, httpx.RemoteProtocolError):
            if process in self._killed:
                return CLOSED
            raise
        return _judge(order, response)


def _judge(order, response):
    status, story = response.status_code, f"{order} ended in {response}: {response.text[-500:]}"
    last = response.text.strip().rpartition("\n")[2].removeprefix("data: ")
    error = json.loads(last).get("error") if last.startswith("{") else None
    if not error:
        assert status == 200 and order.ending == ANSWERED and order.mark in response.text, story
        return ANSWERED
    message = error if isinstance(error, str) else error["message"]
    assert message and "met a bug" not in message, story
    if 400 <= status < 500:
        assert order.ending == REFUSED, story
        return REFUSED
    return NAMED_ERROR
