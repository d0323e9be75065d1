"""What the owner can learn afterwards: recent requests, the log, and each model's speed."""

import asyncio
import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from appliance.core.errors import ForbiddenError, UnavailableError
from appliance.core.recent_log import RecentLog
from appliance.core.request import Chat, Message
from appliance.serving import recorder
from appliance.serving.tracker import Ended, RequestStats
from appliance.status import activity
from tests.support.credentials import bearer, new_key
from tests.support.daemon import Daemon, error_of, eventually
from tests.support.foreign_server import ForeignServer
from tests.support.tiny_models import CHATML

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


def test_a_refusal_is_listed_with_its_reason_and_the_name_asked_for(daemon):
    row = recent(daemon, daemon.complete("llama3:8b"))
    assert (row["outcome"], row["refused"], row["model"]) == ("model_not_found", True, None)
    assert row["asked_for"] == "llama3:8b" and "Installed: tiny" in row["reason"]
    row = recent(daemon, daemon.complete("tiny", max_tokens="many"))
    assert (row["asked_for"], row["refused"]) == ("tiny", True) and "max_tokens" in row["reason"]
    assert recent(daemon, daemon.http.post("/api/show", json={"name": "old"}))["asked_for"] == "old"
    form = {"data": {"model": "large-v3"}, "files": {"file": b"RIFF"}}
    row = recent(daemon, daemon.http.post("/v1/audio/transcriptions", **form))
    assert (row["asked_for"], row["outcome"]) == ("large-v3", "model_not_found")


def test_those_turned_away_share_rows_and_leave_room_for_the_rest(daemon):
    served = recent(daemon, daemon.complete("tiny"))
    responses = [daemon.http.get("/v1/models", headers={"Host": "a.org"}) for _ in range(3)]
    daemon.http.get("/favicon.ico", headers={"User-Agent": "Mozilla/5.0"})
    daemon.admin.get("/models/none")
    row, earlier = daemon.get("/activity")[:2]
    assert (row, earlier) == (recent(daemon, responses[0]), served)
    assert (row["times"], row["outcome"], row["address"]) == (3, "forbidden", "127.0.0.1")
    assert "allowed_hosts" in row["reason"] and not row["has_key"]
    for number in range(60):
        daemon.http.get(f"/scan/{number}")
    assert daemon.get("/activity")[50] == served


def test_an_app_that_keeps_asking_in_vain_has_one_row_with_the_latest_time(daemon):
    served = recent(daemon, daemon.complete("tiny"))
    first = recent(daemon, daemon.complete("mistral"))
    for _ in range(2):
        daemon.complete("mistral")
    row, earlier = daemon.get("/activity")[:2]
    assert (row["id"], row["times"], earlier) == (first["id"], 3, served)
    assert row["time"] > first["time"]

    other_app = {"json": {"model": "mistral", "prompt": "Hi"}, "headers": {"User-Agent": "Other"}}
    assert recent(daemon, daemon.http.post("/v1/completions", **other_app))["times"] == 1


def test_failures_fold_whatever_their_figures_unless_they_are_recorded(tmp_path):
    async def counts():
        rows = activity.Activity(tmp_path / "activity", recording := recorder.Recorder())
        recording.start(1)
        recording.take("30")
        for seconds in ("40", "30", "9"):
            rows.add(Ended(RequestStats(seconds), UnavailableError(f"It rests for {seconds} s.")))
        return [(row.id, row.ending, row.reason) for row in rows.recent()]

    assert asyncio.run(counts()) == [
        ("40", "failed 2 times", "It rests for 9 s."),
        ("30", "failed", "It rests for 30 s."),
    ]


def test_a_refusal_that_repeats_is_written_once_and_counted_at_the_stop(tmp_path, monkeypatch):
    async def counts():
        rows = activity.Activity(tmp_path / "activity", recorder.Recorder())
        for number in "123":
            rows.add_turned_away(RequestStats(number), ForbiddenError("No."))
            await rows.save_if_due()
        before_the_stop = saved()
        await rows.save()
        return before_the_stop, saved()

    def saved():
        return activity.Activity(tmp_path / "activity", recorder.Recorder()).recent()[0].times

    monkeypatch.setattr(activity, "_SECONDS_BETWEEN_SAVES", 0)
    assert asyncio.run(counts()) == (1, 3)


def test_it_says_who_cancelled(daemon):
    with daemon.endless("tiny") as hung_up:
        next(hung_up)
    with daemon.endless("tiny") as stopped:
        daemon.admin.delete(f"/requests/{stopped.response.headers['x-request-id']}")
        rows = [recent(daemon, stream.response) for stream in (hung_up, stopped)]
    assert [row["cancelled_by"] for row in rows] == ["app", "owner"]
    assert {(row["outcome"], row["refused"]) for row in rows} == {("request_cancelled", False)}


def test_a_reason_keeps_nothing_that_a_template_or_a_server_has_quoted(daemon):
    def reason(model):
        body = {"model": model, "messages": [{"role": "user", "content": SECRET}]}
        response = daemon.http.post("/v1/chat/completions", json=body)
        assert "diary" in error_of(response, 400)["message"]
        return recent(daemon, response)["reason"]

    refusal = "{% if 'diary' in messages[-1].content %}{{ raise_exception(messages) }}{% endif %}"
    daemon.set("tiny", template=refusal + CHATML)
    assert reason("tiny").endswith("refuses these messages: “…”")
    with ForeignServer() as server:
        chat = "/v1/chat/completions"
        server.answers = {
            "/v1/models": (200, {"data": [{"id": "m"}]}),
            chat: (200, {"choices": []}),
        }
        daemon.connect("far", server.url)
        server.answers[chat] = 400, {"error": {"message": f"Bad ” input: {SECRET}"}}
        assert reason("far").endswith("says: “…”")
    daemon.admin.delete("/models/far")


def test_progress_through_a_long_prompt_shows(daemon):
    def progress():
        return next((it["progress"] for it in daemon.get("/requests")), None) or 0

    with ThreadPoolExecutor() as pool:
        pool.submit(daemon.complete, "tiny", "Long ago. " * 9000)
        first = eventually(progress)
        assert first < eventually(lambda: progress() > first and progress()) < 1
        [request] = daemon.get("/requests")
        daemon.admin.delete(f"/requests/{request['id']}")
    assert request["state"] == "reading" and request["seconds_left"] > 0


def test_the_next_few_requests_are_recorded_until_the_owner_forgets_them(daemon):
    def text(response):
        return daemon.get(f"/activity/{response.json()['id']}")["text"]

    assert daemon.get("/recording") == {"wanted": 0, "recorded": []}
    error_of(daemon.admin.put("/recording", json={"requests": 51}), 400)
    before = daemon.complete("tiny", SECRET)
    daemon.admin.put("/recording", json={"requests": 1}).raise_for_status()
    daemon.http.post("/tokenize", json={"model": "tiny", "content": "This does not count."})
    recorded, after = (daemon.complete("tiny", SECRET) for _ in "12")
    assert text(recorded) == [
        {"role": "prompt", "text": SECRET},
        {"role": "reply", "text": recorded.json()["choices"][0]["text"]},
    ]
    assert text(before) is text(after) is None
    assert "diary" not in daemon.admin.get("/activity").text + daemon.log
    daemon.admin.delete("/recording").raise_for_status()
    assert text(recorded) is None


def test_a_recording_is_bounded_and_goes_by_itself(monkeypatch):
    async def record():
        messages = [Message("system", "s" * 10**6), *(Message("user", f"{n}") for n in range(999))]
        (recording := recorder.Recorder()).start(5)
        passages = recording.take("id", Chat(messages)).prompt
        assert [it.role for it in passages[:3]] == ["system", "left out", "user"]
        assert passages[-1].text == "998" and sum(len(it.text) for it in passages) < 60_000
        assert (recording.wanted, [*recording.transcripts]) == (4, ["id"])
        await asyncio.sleep(0.6)
        assert (recording.wanted, recording.transcripts) == (0, {})

    monkeypatch.setattr(recorder, "KEPT_SECONDS", 0.5)
    asyncio.run(record())


def test_the_command_shows_the_same(daemon):
    assert "next request." in daemon.run("activity", "record", 1)
    body = {"model": "tiny", "prompt": f"{SECRET}\x1b[2J", "max_tokens": 1}
    daemon.http.post("/v1/completions", json=body, headers=bearer(new_key(daemon, "kitchen")))
    for _ in range(2):
        daemon.complete("two\nlines\x9b")
    _, refused, served = daemon.run("activity", "-n", 2).splitlines()
    assert "python-httpx (127.0.0.1)  two lines" in refused and "There is no model" in refused
    assert "refused 2 times" in refused
    assert "kitchen  " in served and served.endswith("text recorded")
    details = daemon.run("activity", "show", served.split()[0].upper())
    assert "kitchen, by its key" in details and SECRET in details and "\x1b" not in details
    printed = daemon.run("activity", "--json")
    assert json.loads(printed) == daemon.get("/activity") and "\x9b" not in printed
    daemon.admin.delete("/recording")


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
    body = {"model": "tiny", "content": "x"}
    responses = [daemon.http.post("/tokenize", json=body) for _ in range(205)]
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


def test_the_list_is_seldom_written_and_outlasts_a_restart(daemon):
    def written():
        return (daemon.home / "activity").read_bytes()

    daemon.admin.put("/recording", json={})
    lone = recent(daemon, daemon.complete("tiny", SECRET))
    eventually(lambda: lone["id"].encode() in written())
    another = recent(daemon, daemon.complete("tiny", SECRET))
    time.sleep(1.5)
    assert another["id"].encode() not in written()
    rows = daemon.get("/activity")
    daemon.restart()
    assert daemon.get("/activity") == rows and b"diary" not in written()
    assert daemon.get(f"/activity/{another['id']}")["text"] is None
