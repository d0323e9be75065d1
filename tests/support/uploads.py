"""Requests written byte by byte, and what they do to the daemon's memory."""

import http.client
import json
import re
import socket
from pathlib import Path

import httpx

from appliance.core.units import MB

CHAT = "/v1/chat/completions"


def chat(content="Hi", model="tiny", **fields):
    body = {"model": model, "messages": [{"role": "user", "content": content}], "max_tokens": 1}
    return json.dumps(body | fields, ensure_ascii=False).encode()


def head(length, path=CHAT, *headers, method="POST"):
    lines = (f"{method} {path} HTTP/1.1", "Host: localhost", f"Content-Length: {length}", *headers)
    return "\r\n".join((*lines, "", "")).encode()


def send(daemon, data):
    url = httpx.URL(daemon.url)
    connection = socket.create_connection((url.host, url.port), timeout=120)
    connection.sendall(data)
    return connection


def answer(connection):
    with connection:
        reply = http.client.HTTPResponse(connection)
        reply.begin()
        return httpx.Response(reply.status, headers=reply.getheaders(), content=reply.read())


def admitted(daemon, length):
    """An upload that has been given its memory, and has sent nothing yet."""
    connection = send(daemon, head(length, CHAT, "Expect: 100-continue"))
    assert connection.recv(100).startswith(b"HTTP/1.1 100")
    return connection


def resident(daemon):
    return _status(daemon, "VmRSS")


def peak(daemon):
    return _status(daemon, "VmHWM")


def _status(daemon, field):
    text = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", text)[1]) * 1024 / MB
