"""The driver of Home Assistant talks only to the process that it has started."""

import select
import socket
import sys

import pytest

from bench.errors import BenchError
from bench.home_assistant import driver
from bench.servers.base import free_port

# It gives up its port at the second request, or never gets it, and lives on.
STAND_IN = """
import socket, time

try:
    listener = socket.create_server(("127.0.0.1", {port}))
except OSError:
    time.sleep(60)
for last in (False, True):
    with listener.accept()[0] as connection:
        if last:
            listener.close()
        connection.recv(65536)
        connection.sendall(b'HTTP/1.0 200 OK\\r\\n\\r\\n{{"state": "RUNNING"}}')
time.sleep(60)
"""

# A request to the stranger would wait for ever.
pytestmark = pytest.mark.timeout(30)


@pytest.fixture
def port(tmp_path, monkeypatch):
    port = free_port()
    (tmp_path / "main.py").write_text(STAND_IN.format(port=port))
    (tmp_path / "token").write_text("secret")
    monkeypatch.setattr(driver, "_PYTHON", sys.executable)
    monkeypatch.setattr(driver, "_INSIDE", tmp_path)
    monkeypatch.setattr(driver, "free_port", lambda: port)
    return port


def was_called(listener):
    return bool(select.select([listener], [], [], 0)[0])


def test_a_stranger_that_takes_the_port_first_gets_no_request(tmp_path, port, monkeypatch):
    monkeypatch.setattr(driver, "_PATIENCE_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", port)) as stranger:
        with pytest.raises(BenchError, match="did not start"), driver.HomeAssistant(tmp_path):
            pass
        assert not was_called(stranger)


def test_nor_does_one_that_takes_it_later(tmp_path, port):
    with driver.HomeAssistant(tmp_path) as home:
        assert home.get("/core/state") == {"state": "RUNNING"}
        with socket.create_server(("127.0.0.1", port)) as stranger:
            for ask in (home.states, lambda: home.assist({}, b"", 16000)):
                with pytest.raises(BenchError, match="no longer listens"):
                    ask()
            assert not was_called(stranger)
