"""A real Home Assistant watches a pretended board through a real Mosquitto, and gets alerts."""

import re
import socket

import pytest

from bench.home_assistant.driver import HomeAssistant, install
from tests.support import boards
from tests.support.daemon import Daemon, eventually
from tests.support.foreign_server import ForeignServer
from tests.support.mosquitto import PASSWORD, USER, Mosquitto

pytestmark = [pytest.mark.apps, pytest.mark.timeout(1800)]

# As an owner's automation would, it reads the alert's JSON.
WEBHOOK = """\
webhook:
template:
  - triggers:
      - trigger: webhook
        webhook_id: hush-hook
    conditions: "{{ trigger.json.check == 'heat' }}"
    sensor:
      - name: Alert
        state: "{{ trigger.json.title }}"
        attributes:
          message: "{{ trigger.json.message }}"
"""
HEAT = f"{boards.THERMAL}/thermal_zone0/temp"
PREFIX = "sensor.rockling_"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("mosquitto")) as broker:
        yield broker


@pytest.fixture(scope="module")
def home(tmp_path_factory, broker):
    install()
    with HomeAssistant(tmp_path_factory.mktemp("home-assistant"), WEBHOOK) as home:
        form = {"broker": "127.0.0.1", "port": broker.port, "username": USER, "password": PASSWORD}
        other = {"set_client_cert": False, "set_ca_cert": "off"}
        home.add_integration("mqtt", form | {"other_settings": other})
        yield home
    complaint = (
        r"(ERROR|WARNING) .*\[homeassistant\.(helpers|components\.(sensor|mqtt\.(?!client)))"
    )
    assert not re.search(f"{complaint}|leave loopback", home.log), home.log


@pytest.fixture(scope="module")
def board(tmp_path_factory, broker, endless_file):
    folder = tmp_path_factory.mktemp("board")
    with Daemon(
        folder, ROCKLING_SYSROOT=boards.write_tree(folder / "root", boards.RK3588)
    ) as board:
        board.add("tiny", endless_file, context=100_000, threads=1, parallel=1)
        board.run("config", f"mqtt_url={broker.url}")
        yield board
    assert "hush" not in board.log


def sensors(home):
    states = home.states().items()
    return {name.removeprefix(PREFIX): state for name, state in states if name.startswith(PREFIX)}


def shows(home, **wanted):
    eventually(lambda: wanted.items() <= sensors(home).items())


def is_unavailable(home):
    return len(states := sensors(home)) == 8 and set(states.values()) == {"unavailable"}


def link(board):
    return next((it for it in board.get("/doctor") if it["check"] == "mqtt"), {"message": ""})


def test_the_sensors_follow_the_board(board, home):
    shows(home, npu_load="48", memory_used="25", temperature="48", loaded_models="0")
    shows(home, health="warning", running_requests="0", waiting_requests="0")
    findings = home.get(f"/states/{PREFIX}health")["attributes"]["findings"]
    assert findings == [it["message"] for it in board.get("/doctor") if it["level"] != "ok"]

    with board.endless("tiny") as stream:
        next(stream)
        with board.frozen("tiny"):
            shows(home, loaded_models="1", running_requests="1")
    assert home.get(f"/states/{PREFIX}loaded_models")["attributes"]["models"] == ["tiny"]
    boards.write_tree(board.home.parent / "root", {f"{boards.DEBUGFS}/load": None})
    shows(home, npu_load="unknown")


def test_they_are_unavailable_after_a_kill_and_after_a_stop(board, home):
    for end in (board.kill, board.stop):
        shows(home, memory_used="25")
        end()
        eventually(lambda: is_unavailable(home), 30)  # By the will, long before they would expire.
        board.start()
    shows(home, memory_used="25")
    assert len(sensors(home)) == 8


def test_a_broker_that_has_been_away_gets_all_again(board, home, broker):
    broker.kill()
    eventually(lambda: is_unavailable(home) and "no connection" in link(board)["message"])
    assert board.text("tiny")
    broker.start()
    shows(home, memory_used="25")
    assert link(board)["level"] == "ok"


def test_a_wrong_password_is_a_finding(board, home, broker):
    board.configure(mqtt_url=broker.url.replace("word", "ward"))
    eventually(lambda: "Not authorized" in link(board)["message"] and is_unavailable(home))
    assert "hush" not in board.run("config") + str(board.get("/doctor"))
    board.configure(mqtt_url=broker.url)
    shows(home, memory_used="25")


def test_a_webhook_hears_of_a_finding_and_of_its_end(board, home):
    board.configure(alert_url=f"{home.url}/api/webhook/hush-hook")
    for degrees, title in ((84, "Rockling: warning"), (40, "Rockling: cleared")):
        boards.write_tree(board.home.parent / "root", {HEAT: degrees * 1000})
        eventually(lambda title=title: home.states()["sensor.alert"] == title)
        assert "84 °C" in home.get("/states/sensor.alert")["attributes"]["message"]


def test_tls_is_spoken_to_a_broker_that_is_trusted(tmp_path, broker):
    with Daemon(tmp_path, SSL_CERT_FILE=broker.certificate) as daemon:
        daemon.configure(mqtt_url=f"{broker.secure_url}/another-house")
        eventually(lambda: "is connected" in link(daemon)["message"])
        daemon.stop()
        del daemon.environment["SSL_CERT_FILE"]
        daemon.start()
        eventually(lambda: "certificate" in link(daemon)["message"])


def test_what_is_no_broker_holds_nothing_up(daemon):
    with ForeignServer() as web, socket.create_server(("127.0.0.1", 0)) as mute:
        for port in (web.server_port, mute.getsockname()[1]):
            daemon.configure(mqtt_url=f"127.0.0.1:{port}")
            eventually(lambda: "no connection" in link(daemon)["message"])
        daemon.configure(alert_url=f"http://127.0.0.1:{port}/topic")
        eventually(lambda: "gave no answer" in str(daemon.get("/doctor")))
        assert daemon.stop() == 0 and "ERROR" not in daemon.log


def test_without_the_setting_the_device_goes(board, home):
    shows(home, memory_used="25")
    board.configure(mqtt_url=None)
    eventually(lambda: not sensors(home))
