"""Clients that stall, trickle, vanish or crowd in."""

import select
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from appliance.core.units import MB
from tests.support.daemon import Daemon, error_of, eventually
from tests.support.uploads import CHAT, answer, head, send

HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("connections")) as daemon:
        yield daemon


@pytest.fixture
def daemon(running):
    running.configure(upload_seconds=600, max_waiting=None)
    return running


@pytest.fixture
def hasty(daemon):
    daemon.configure(upload_seconds=2)
    return daemon


def test_a_stalled_body_is_refused_in_its_dialect(hasty):
    paths = (CHAT, "/api/chat", "/v1/messages")
    openai, ollama, anthropic = map(answer, [send(hasty, head(100, it) + b"{") for it in paths])
    assert "upload_seconds" in error_of(openai, 408)["message"]
    assert (ollama.status_code, anthropic.status_code) == (408, 408)
    assert "2 s" in ollama.json()["error"] and anthropic.json()["type"] == "error"


def test_a_stalled_login_is_refused(hasty):
    error_of(answer(send(hasty, head(100, "/admin/api/login") + b"{")), 408)


@pytest.mark.parametrize("start", [head(MB), b"POST /v1/completions HTTP/1.1\r\nSlow: "])
def test_trickling_does_not_put_off_the_time_out(hasty, start):
    connection = send(hasty, start)
    eventually(lambda: connection.send(b" ") and select.select([connection], [], [], 0)[0], 30)
    assert error_of(answer(connection), 408)["code"] == "request_timeout"


def test_a_body_that_keeps_coming_may_take_longer(hasty):
    connection = send(hasty, head(6 * MB + 2, "/tokenize"))
    for _ in range(6):
        connection.sendall(b" " * MB)
        time.sleep(0.5)
    connection.sendall(b"{}")
    assert error_of(answer(connection), 400)["param"] == "content"


def test_an_import_may_pause_for_longer(hasty, tiny_file):
    data = tiny_file.read_bytes()
    files = [{"name": "tiny.gguf", "size": len(data)}]
    download = hasty.admin.post("/imports", json={"name": "slow", "files": files}).json()["id"]

    def slowly():
        yield data[:100]
        time.sleep(3)
        yield data[100:]

    hasty.admin.put(f"/downloads/{download}/content", content=slowly()).raise_for_status()
    assert hasty.ended(download)["state"] == "done"


def test_a_connection_that_says_nothing_is_closed(hasty):
    with send(hasty, b"") as connection:
        assert connection.recv(1) == b""


@pytest.mark.parametrize("headers", [b"A: " + b"x" * MB, b"A: b\r\n" * 200], ids=["long", "many"])
def test_headers_are_limited(daemon, headers):
    reply = answer(send(daemon, b"GET /api/tags HTTP/1.1\r\n" + headers))
    assert reply.status_code == 431 and "32 kB" in reply.json()["error"]


def test_a_refusal_reaches_a_client_that_sends_all_before_it_reads(daemon):
    connection = send(daemon, head(33 * MB, CHAT, "Connection: close") + b" " * 33 * MB)
    assert "32 MB" in error_of(answer(connection), 413)["message"]


def test_pipelining_is_answered_to_a_depth_and_then_ends(daemon):
    with send(daemon, HEALTH * 500) as connection, connection.makefile("rb") as replies:
        assert replies.read().count(b"200 OK") == 5


def test_a_crowd_of_stalled_connections_makes_way(daemon):
    daemon.configure(max_waiting=1)
    with ExitStack() as stack:
        crowd = [stack.enter_context(send(daemon, b"")) for _ in range(530)]
        assert answer(send(daemon, HEALTH)).status_code == 200
        assert crowd[0].recv(1) == b""


def test_connections_have_tcp_keep_alive(daemon):
    def seconds_to_probe(ports):
        for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
            _, local, remote, _, _, timer, *_ = line.split()
            if (int(local[-4:], 16), int(remote[-4:], 16)) == ports and timer.startswith("02:"):
                return int(timer[3:], 16) / 100
        return None

    with send(daemon, b"") as connection:
        ports = connection.getpeername()[1], connection.getsockname()[1]
        assert eventually(lambda: seconds_to_probe(ports), 10) <= 60
