"""Alerts, and the secrets in both addresses. A real broker is in tests/apps/test_mqtt.py."""

import asyncio
import base64
import socket

import pytest

from appliance.board.findings import Finding
from appliance.core.errors import RemoteError
from appliance.monitoring.alerts import Alerts
from appliance.settings.monitoring import Broker, parse_broker, parse_receiver
from tests.support import boards
from tests.support.daemon import Daemon, error_of, eventually
from tests.support.foreign_server import ForeignServer

TOPIC = "/hush-topic"
WARM, HOT = (Finding("heat", "warning", f"It is {degrees} °C.", "Fan it.") for degrees in (80, 82))


@pytest.fixture
def receiver():
    with ForeignServer() as server:
        server.answers[TOPIC] = 200, {}
        yield server


class Sender:
    """Its clock stands still."""

    def __init__(self, folder, receiver):
        self.now, self.url, self._receiver = 0, receiver.url + TOPIC, receiver
        self._file = folder / "alerts.json"
        self.restart()

    def restart(self):
        self._alerts = Alerts(self._file, lambda: self.now)

    def posts(self, *findings, after=5):
        self.now += after
        self._receiver.asked.clear()
        asyncio.run(self._alerts.tell(self.url, "Attic", [*findings]))
        return [body["title"].removeprefix("Attic: ") for *_, body in self._receiver.asked]


@pytest.fixture
def sender(tmp_path, receiver):
    return Sender(tmp_path, receiver)


def test_a_finding_is_posted_once_as_it_appears_worsens_and_clears(sender):
    assert sender.posts(Finding("heat", "ok", "It is cool.")) == []
    assert (sender.posts(WARM), sender.posts(HOT)) == (["warning"], [])
    assert sender.posts(Finding("heat", "failure", "It burns.")) == ["failure"]
    assert (sender.posts(), sender.posts()) == (["cleared"], [])
    one, other = (Finding("engine", "warning", "It fell back.", subject=name) for name in "ab")
    assert (sender.posts(one), sender.posts(one, other)) == (["warning"], ["warning"])


def test_one_that_comes_and_goes_has_to_stay_away(sender):
    posts = [sender.posts(*findings) for findings in [[WARM], []] * 5]
    assert posts == [["warning"], ["cleared"], ["warning"], *[[]] * 7]
    assert sender.posts(after=900) == ["cleared"]


def test_a_model_has_to_be_out_for_two_minutes_on_end(sender):
    out = Finding("model", "warning", "big cannot answer.", subject="big")
    assert (sender.posts(out), sender.posts(out, after=115), sender.posts()) == ([], [], [])
    assert (sender.posts(out), sender.posts(out, after=115)) == ([], [])
    assert sender.posts(out) == ["warning"]
    sender.restart()
    assert (sender.posts(out), sender.posts(out, after=120)) == ([], [])
    assert sender.posts() == ["cleared"]


def test_a_restart_repeats_nothing_but_a_new_receiver_hears_all(sender, receiver):
    sender.posts(WARM)
    sender.restart()
    assert (sender.posts(), sender.posts(WARM)) == ([], [])
    receiver.answers["/other"], sender.url = (200, {}), f"{receiver.url}/other"
    assert sender.posts(WARM) == ["warning"]
    sender.restart()
    assert sender.posts(after=60) == ["cleared"]


@pytest.mark.parametrize("status", [302, 403, 500])
def test_what_was_not_taken_is_posted_later(sender, receiver, status):
    receiver.answers[TOPIC] = status, {}
    with pytest.raises(RemoteError, match=f"status {status}"):
        sender.posts(WARM)
    receiver.answers[TOPIC] = 200, {}
    assert (sender.posts(WARM), sender.posts(WARM)) == (["warning"], [])


@pytest.mark.parametrize(
    ("text", "broker"),
    [
        (" homeassistant.local\n", ("homeassistant.local", 1883, False, None, None)),
        ("MQTTS://me:p%40ss@[fd00::1]/", ("fd00::1", 8883, True, "me", "p@ss")),
        ("tcp://me@home:p@s:s/#?@10.0.0.2:1884", ("10.0.0.2", 1884, False, "me@home", "p@s:s/#?")),
        ("mqtt://core/my/prefix", ("core", 1883, False, None, None, "my/prefix")),
    ],
)
def test_a_broker_is_read_as_people_type_it(text, broker):
    assert parse_broker(text) == Broker(*(*broker, "homeassistant")[:6])


@pytest.mark.parametrize(
    "text",
    [
        "not a url",
        "ftp://hush",
        "SCHEME://",
        "SCHEME://me:hush",
        "SCHEME://a..hush",
        "SCHEME://a:0",
    ],
)
def test_what_is_no_address_is_refused(text):
    for parse, scheme in ((parse_broker, "mqtt"), (parse_receiver, "https")):
        with pytest.raises(ValueError, match="it is not a"):
            parse(text.replace("SCHEME", scheme))


def test_a_daemon_calls_for_help_and_keeps_its_secrets(tmp_path, receiver):
    def posted(check):
        return eventually(lambda: [it for it in receiver.asked if it[2]["check"] == check])

    heat = f"{boards.THERMAL}/thermal_zone0/temp"
    root = boards.write_tree(tmp_path / "root", boards.RK3588 | {heat: 84_000})
    daemon = Daemon(tmp_path, ROCKLING_SYSROOT=root, PYTHONPROFILEIMPORTTIME=1)
    with daemon, socket.socket() as dead_broker:
        dead_broker.bind(("127.0.0.1", 0))
        assert "appliance.monitoring.monitor" in daemon.log and "paho" not in daemon.log
        shown = [
            error_of(daemon.admin.patch("/config", json={"settings": {name: "ftp://hush"}}), 400)
            for name in ("mqtt_url", "alert_url")
        ]
        daemon.configure(
            mqtt_url=f"mqtt://me:hush@127.0.0.1:{dead_broker.getsockname()[1]}",
            alert_url=receiver.url.replace("//", "//:hush-token@") + TOPIC,
        )
        [(_, headers, body)] = posted("heat")
        assert headers["Authorization"] == f"Basic {base64.b64encode(b':hush-token').decode()}"
        assert (headers["X-Template"], headers["X-Message"]) == ("yes", "{{.message}}")
        assert (body["title"], body["level"]) == ("Rockling: warning", "warning")
        assert "84 °C" in body["message"] and "heat sink" in body["message"]
        assert "refused" in posted("mqtt")[0][2]["message"] and "paho" in daemon.log

        daemon.admin.post("/monitoring/test").raise_for_status()
        receiver.answers[TOPIC] = 404, {"error": f"There is no {TOPIC}"}
        shown.append(error_of(daemon.admin.post("/monitoring/test"), 502))
        shown += map(daemon.get, ("/config", "/doctor", "/activity", "/backup"))
        assert daemon.get("/config")["mqtt_url"] == "********"

        backup = daemon.get("/backup")
        daemon.configure(alert_url=None)
        notes = daemon.admin.post("/restore", json=backup).json()["notes"]
        assert notes == ["A backup holds no secrets. Set alert_url again."]
    shown += [
        daemon.log,
        (daemon.home / "alerts.json").read_text(),
        [it[2] for it in receiver.asked],
    ]
    assert "hush" not in str(shown)
