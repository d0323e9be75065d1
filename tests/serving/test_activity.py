"""What the owner can learn afterwards: recent requests, the log, and each model's speed."""

import logging

import pytest

from appliance.core.recent_log import RecentLog
from tests.support.daemon import Daemon, error_of, eventually

SECRET = "My diary says that the key is under the mat, and has done so for years. "


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, endless_file):
    with Daemon(tmp_path_factory.mktemp("activity")) as daemon:
        daemon.add("tiny", endless_file, context=100_000, threads=1)
        yield daemon


def recent(daemon, response):
    wanted = response.headers["x-request-id"]
    return eventually(lambda: [it for it in daemon.get("/activity") if it["id"] == wanted])[0]


def test_a_request_is_listed_with_its_figures_and_without_its_text(daemon):
    first, again = (daemon.complete("tiny", SECRET, max_tokens=20, ignore_eos=True) for _ in "12")
    row, usage = recent(daemon, first), first.json()["usage"]
    assert (row["model"], row["engine"], row["route"]) == ("tiny", "llamacpp", "/v1/completions")
    assert (row["outcome"], row["failed"], row["cached_share"]) == ("length", False, 0)
    assert (row["prompt_tokens"], row["completion_tokens"]) == (usage["prompt_tokens"], 20)
    assert 0 < row["wait"] < row["first_token"] < row["seconds"]
    assert row["writing_speed"] == pytest.approx(19 / (row["seconds"] - row["first_token"]), 0.1)
    assert recent(daemon, again)["cached_share"] > 0.9
    assert daemon.get("/activity")[1] == row
    assert "diary" not in daemon.admin.get("/activity").text + daemon.admin.get("/log").text


def test_a_failure_is_listed_by_its_code_alone(daemon):
    row = recent(daemon, daemon.complete("my-diary"))
    assert (row["outcome"], row["failed"], row["model"]) == ("model_not_found", True, None)
    with daemon.endless("tiny") as stream:
        next(stream)
    assert recent(daemon, stream.response)["outcome"] == "request_cancelled"


@pytest.mark.parametrize(
    ("agent", "app"),
    [
        (b"HomeAssistant/2026.1 aiohttp/3.13", "HomeAssistant"),
        (b"Open WebUI (Linux)", "Open WebUI"),
        (b"Mozilla/5.0 (X11)", "Browser"),
        (b"app<script>", "app"),
        (b"x" * 500, "x" * 32),
        (b"\xff\xfe", "127.0.0.1"),
        (b"", "127.0.0.1"),
    ],
)
def test_an_app_without_a_key_is_named_by_what_it_sends(daemon, agent, app):
    body = {"model": "tiny", "content": "x"}
    response = daemon.http.post("/tokenize", json=body, headers={"user-agent": agent})
    assert recent(daemon, response)["app"] == app


def test_only_the_last_requests_are_kept(daemon):
    responses = [daemon.complete("none") for _ in range(205)]
    recent(daemon, responses[-1])
    ids = [response.headers["x-request-id"] for response in responses]
    assert [row["id"] for row in daemon.get("/activity")] == ids[:4:-1]


def test_the_log_can_be_followed(daemon):
    seen = daemon.get("/log")[-1]["number"]
    request_id = daemon.complete("none").headers["x-request-id"]
    [line] = eventually(
        lambda: [it for it in daemon.get(f"/log?after={seen}") if request_id in it["text"]]
    )
    assert line["level"] == "info" and line["number"] > seen and line["text"] in daemon.log
    assert error_of(daemon.admin.get("/log?after=soon"), 400)


def test_the_log_is_bounded_and_starts_again_for_a_reader_from_before_a_restart():
    ring = RecentLog()
    for _ in range(600):
        ring.handle(logging.makeLogRecord({"msg": "\udcff" * 5000, "levelno": logging.CRITICAL}))
    lines = ring.after(0)
    assert [line.number for line in lines] == [*range(101, 601)]
    assert (lines[0].level, lines[0].text) == ("error", "?" * 2000)
    assert (ring.after(599), ring.after(600), ring.after(601)) == (lines[-1:], [], lines)


def test_a_speed_is_measured_undisturbed_and_lasts_as_long_as_its_file(daemon, tiny_file):
    def speeds():
        return daemon.listed()["timed"]["speeds"]

    def ask(prompt):
        return recent(daemon, daemon.complete("timed", prompt, max_tokens=20, ignore_eos=True))

    daemon.add("timed", tiny_file, threads=1)
    with daemon.endless("tiny") as stream:
        next(stream)
        ask("In company. " * 5)
    recent(daemon, stream.response)
    assert speeds() == []

    row = ask(SECRET)
    measured = [
        {"engine": "llamacpp", "reading": row["reading_speed"], "writing": row["writing_speed"]}
    ]
    assert speeds() == measured and row["reading_speed"] > 0
    assert not (daemon.home / "speeds.json").exists()
    daemon.restart()
    assert speeds() == measured

    daemon.admin.delete("/models/timed").raise_for_status()
    daemon.add("timed", tiny_file)
    assert speeds() == []
