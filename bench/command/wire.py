"""As much of OpenAI's chat API as it takes to stand between Home Assistant and a server."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any

import msgspec

from bench.servers.base import MODEL_NAME

Request = dict[str, Any]

# Home Assistant asks anew after ten silent minutes, which a cold prompt can take.
_KEEP_ALIVE_SECONDS = 60


class Call(msgspec.Struct, omit_defaults=True):
    name: str
    arguments: dict[str, Any]
    # Why Home Assistant refused it.
    error: str | None = None


class Usage(msgspec.Struct):
    prompt: int
    cached: int | None
    written: int


def calls_in(request: Request) -> list[list[Call]]:
    """The calls of each reply so far, with what became of them."""
    replies: list[list[Call]] = []
    unanswered: list[Call] = []
    for message in request["messages"]:
        if functions := [call["function"] for call in message.get("tool_calls") or ()]:
            unanswered = [Call(each["name"], json.loads(each["arguments"])) for each in functions]
            replies.append(unanswered.copy())
        elif message["role"] == "tool":
            call, result = unanswered.pop(0), json.loads(message["content"])
            if result["error"]:
                call.error = str(result["data"].get("error_text") or result["data"])
    return replies


def usage_in(stream: bytes) -> Usage | None:
    for line in reversed(stream.splitlines()):
        if line.startswith(b"data: {") and (usage := json.loads(line[5:]).get("usage")):
            cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
            return Usage(usage["prompt_tokens"], cached, usage["completion_tokens"])
    return None


def reply(request: Request, text: str | None, calls: Sequence[Call] = ()) -> bytes:
    message: dict[str, object] = {"role": "assistant", "content": text}
    tool_calls = [
        {
            "index": index,
            "id": f"call_{len(request['messages'])}_{index}",
            "type": "function",
            "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
        }
        for index, call in enumerate(calls)
    ]
    rest = {"tool_calls": tool_calls} if calls else {}
    ending = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    if not request.get("stream"):
        return json.dumps({"choices": [ending | {"message": message | rest}]}).encode()
    choices = {"index": 0, "delta": message}, ending | {"delta": rest}
    return b"".join(_event({"choices": [choice]}) for choice in choices) + b"data: [DONE]\n\n"


def refusal(request: Request, reason: str) -> bytes:
    """Under the status 200, since Home Assistant would answer another by asking twice more."""
    error = {"error": {"message": reason}}
    return _event(error) if request.get("stream") else json.dumps(error).encode()


def _event(data: object) -> bytes:
    return f"data: {json.dumps(data)}\n\n".encode()


@contextmanager
def serving(answer: Callable[[Request], bytes]) -> Iterator[str]:
    """A server on loopback with one model, whose replies come from `answer`. Yields its address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self._begin("application/json")
            self.wfile.write(json.dumps({"object": "list", "data": [{"id": MODEL_NAME}]}).encode())

        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self._begin("text/event-stream" if request.get("stream") else "application/json")
            body = pool.submit(answer, request)
            while wait([body], _KEEP_ALIVE_SECONDS).not_done:
                self.wfile.write(b"\n")
            self.wfile.write(body.result())

        def _begin(self, content_type: str) -> None:
            self.send_response_only(200)
            self.send_header("Content-Type", content_type)
            self.end_headers()

    pool = ThreadPoolExecutor()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            # An interrupted run must not wait here for a prompt to be read.
            pool.shutdown(wait=False)
