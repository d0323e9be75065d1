"""What the daemon tells systemd, heard on a socket of the test's own, and how it stops."""

import os
import secrets
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from tests.support.daemon import Daemon, eventually

# The real daemon, whose event loop blocks from SIGUSR1 until SIGUSR2 while its threads live on.
BLOCKABLE = """
import signal, sys, threading
from appliance.cli.main import main
free = threading.Event()
def block(*_):
    print("The loop is blocked", file=sys.stderr, flush=True)
    free.wait()
signal.signal(signal.SIGUSR1, block)
signal.signal(signal.SIGUSR2, lambda *_: free.set())
main()
"""


@pytest.fixture
def systemd():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.settimeout(60)
        yield listener


def heard_so_far(systemd):
    news = []
    with suppress(TimeoutError):
        systemd.settimeout(0.001)
        while True:
            news.append(systemd.recv(100))
    systemd.settimeout(60)
    return news


def test_systemd_hears_of_start_and_stop_and_no_child_can_speak(systemd, tmp_path, tiny_file):
    systemd.bind(str(tmp_path / "notify"))
    watchdog = {"WATCHDOG_USEC": 1000, "WATCHDOG_PID": os.getpid()}  # Meant for another process.
    with Daemon(tmp_path, NOTIFY_SOCKET=tmp_path / "notify", **watchdog) as daemon:
        assert systemd.recv(100) == b"READY=1"
        daemon.text(daemon.add("m", tiny_file))
        assert not {"NOTIFY_SOCKET", *watchdog} & set(daemon.worker("m").environ())
    assert heard_so_far(systemd) == [b"STOPPING=1"]


def test_only_a_running_event_loop_feeds_the_watchdog(systemd, tmp_path):
    name = secrets.token_hex(8)
    systemd.bind(f"\0{name}")
    command = [sys.executable, "-c", BLOCKABLE]
    with Daemon(tmp_path, command, NOTIFY_SOCKET=f"@{name}", WATCHDOG_USEC=600_000) as daemon:
        assert [systemd.recv(100) for _ in range(3)] == [b"READY=1", *[b"WATCHDOG=1"] * 2]
        daemon.process.send_signal(signal.SIGUSR1)
        eventually(lambda: "The loop is blocked" in daemon.log)
        heard_so_far(systemd)
        systemd.settimeout(1)
        try:
            with pytest.raises(TimeoutError):
                systemd.recv(100)
        finally:
            daemon.process.send_signal(signal.SIGUSR2)
        systemd.settimeout(60)
        assert systemd.recv(100) == b"WATCHDOG=1"


def refuses_connections(daemon):
    try:
        httpx.get(f"{daemon.url}/health", trust_env=False)
    except httpx.TransportError:
        return True
    return False


def test_a_reply_under_way_finishes_before_the_daemon_stops(daemon, endless_file):
    daemon.configure(stop_seconds=60)
    daemon.text(daemon.add("m", endless_file, threads=1))
    with ThreadPoolExecutor() as pool, daemon.frozen("m"):
        events = pool.submit(lambda: list(daemon.endless("m", max_tokens=2000)))
        eventually(lambda: daemon.get("/requests"))
        daemon.process.terminate()
        eventually(lambda: refuses_connections(daemon) and "60 s to finish" in daemon.log)
    assert events.result()[-1]["choices"][0]["finish_reason"] == "length"
    assert daemon.process.wait() == 0


def test_neither_a_silent_client_nor_a_long_reply_holds_up_a_second_signal(daemon, endless_file):
    daemon.configure(stop_seconds=60)
    daemon.add("m", endless_file, context=200_000, threads=1)
    address = httpx.URL(daemon.url)
    with socket.create_connection((address.host, address.port)) as silent:
        silent.sendall(b"POST /api/chat HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
        with daemon.endless("m") as stream:
            daemon.process.terminate()
            eventually(lambda: refuses_connections(daemon))
            daemon.process.terminate()
            assert daemon.process.wait(50) == 0
            assert "shutting down" in list(stream)[-1]["error"]["message"]
