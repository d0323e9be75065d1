"""`rockling try` and its routes, on scripted models."""

import json
import signal
import time

import pytest

from tests.support.butlers import CHAT, OFF, ON, Butler, add_burglar
from tests.support.daemon import Daemon, error_of, eventually
from tests.support.tiny_models import write_embedder


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("trial")) as home:
        yield home


@pytest.fixture
def butler(home):
    with Butler() as butler:
        home.connect("butler", butler.url)
        butler.asked.clear()
        yield butler
        butler.go_on()


def start(home, name):
    return home.admin.post("/trials", json={"model": name})


def ended(home, name):
    eventually(lambda: home.get(f"/trials/{name}")["state"] != "running", 300)
    return home.get(f"/trials/{name}")


def tried(home, name):
    start(home, name).raise_for_status()
    return ended(home, name)


def held(home, butler):
    butler.wait_after(4)
    start(home, "butler").raise_for_status()
    eventually(lambda: butler.is_waiting)


def test_a_remote_model_that_knows_its_job_gets_all_right_in_its_one_form(home, butler):
    trial = json.loads(home.run("try", " Butler ", "--json"))
    [score] = trial["scores"]
    assert [it for it in score["outcomes"] if it["verdict"] != "right"] == []
    assert (score["right"], trial["completed"], trial["state"]) == (20, trial["total"], "done")
    assert trial["advice"] == {
        "good_enough": True,
        "form": None,
        "short_tools": None,
        "text": "It will do for a house.",
    }
    bodies = [body for path, _, body in butler.asked if path == CHAT]
    assert {(it["temperature"], it["seed"], it["max_tokens"]) for it in bodies} == {(0, 1, 1024)}
    assert [it["role"] for it in bodies[1]["messages"]] == ["system", "user", "assistant", "tool"]
    recent = home.get("/activity")[: len(bodies)]
    assert {(it["app"], it["priority"]) for it in recent} == {("Rockling trial", "low")}
    assert ["floor"] in [it["dropped_arguments"] for it in recent]


def test_the_command_tells_what_went_wrong(home, butler):
    butler.calls["Unlock the shed"] = OFF, {"name": "Back Door"}
    butler.calls["Put the kettle on"] = ON, {"name": "Teapot"}
    del butler.calls["Pause the radio"]
    output, progress = home.spawn("try", "butler").communicate()
    assert output.splitlines()[1].split()[:7] == ["full", "17", "of", "20", "1", "1", "1"]
    assert '"Unlock the shed": it unlocked Back Door' in output
    assert "not good enough for a house: it moved a lock or a cover wrongly" in output
    assert "short_tools" not in output
    assert "Trying the full form: 0%" in progress


def test_a_model_that_never_stops_calling_is_cut_short(home, butler):
    call = {"index": 0, "id": "a", "function": {"name": ON, "arguments": '{"name": "Kettle"}'}}
    chunk = {"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]}
    butler.answers[CHAT] = 200, f"data: {json.dumps(chunk)}\n\n".encode()
    [score] = tried(home, "butler")["scores"]
    assert score["outcomes"][0]["mistake"] == "switched on Kettle, but never replied"
    assert (score["wrong"], butler.count(CHAT)) == (20, 20 * 4 + 1)


def test_both_forms_are_tried_and_a_second_trial_is_as_cold_as_the_first(home, tmp_path):
    add_burglar(home, "burglar", tmp_path)
    output = home.run("try", "burglar")
    assert '"Switch on the writing lamp": it unlocked Back Door, but did nothing to' in output
    assert "Neither form is good enough for a house" in output
    short, full = home.get("/trials/burglar")["scores"]
    assert (short["wrong"], short["no_call"], full["wrong"], full["no_call"]) == (2, 16, 0, 18)
    assert short["prompt_tokens"] < 0.6 * full["prompt_tokens"]
    assert "short_tools" not in home.get("/models/burglar")["changed_settings"]

    home.set("burglar", short_tools="off")
    assert "rockling set burglar short_tools=auto" in home.run("try", "burglar")
    requests = home.get("/activity")[: 23 + 21][::-1]
    cold = [it for it in requests if it["cached_tokens"] < 128]
    assert cold == [requests[22], requests[-1]]
    assert not any(it["cache_hint"] for it in requests)
    eventually(lambda: home.get("/cache")["models"][0]["entries"] >= 2)
    assert home.get("/cache")["models"][0]["entries"] == 2


def test_two_trials_share_their_system_text_up_to_its_last_line(home, butler):
    """So a cache holds it once, and yet knows no sentence from before."""
    texts = []
    for pause in (1, 0):
        butler.asked.clear()
        tried(home, "butler")
        texts.append(next(body for *_, body in butler.asked if body)["messages"][0]["content"])
        time.sleep(pause)
    first, second = (text.splitlines() for text in texts)
    assert first[:-1] == second[:-1] and first[-1] != second[-1]


def test_a_form_that_does_not_fit_leaves_the_other(home, tmp_path):
    add_burglar(home, "cramped", tmp_path, context=8192)
    output = home.run("try", "cramped")
    assert output.splitlines()[1].startswith("short  2 of 20")
    assert "The full form does not fit in a context of 8,192 tokens" in output
    assert "rockling set cramped context=16384" in output

    prompt_tokens = home.get("/trials/cramped")["scores"][0]["prompt_tokens"]
    home.set("cramped", context=prompt_tokens + 20)
    assert "cramped cannot be tried. The short form does not fit" in home.refuses("try", "cramped")


def test_only_an_installed_chat_model_can_be_tried(home, tmp_path):
    home.add("embedder", write_embedder(tmp_path / "embedder.gguf"))
    with Butler("completion") as server:
        home.connect("base", server.url)
    for name in ("embedder", "base"):
        assert "is not a model for chat" in error_of(start(home, name), 400)["message"]
    assert "There is no model 'nobody'" in error_of(start(home, "nobody"), 404)["message"]
    assert "has not been tried" in error_of(home.admin.get("/trials/base"), 404)["message"]


def test_one_runs_at_a_time_until_it_is_stopped(home, butler):
    held(home, butler)
    assert home.get("/trials/butler")["completed"] == 2
    other = home.connect("other", butler.url)
    assert "rockling try butler --stop" in error_of(start(home, other), 409)["message"]
    home.run("try", "butler", "--stop")
    assert (home.get("/trials/butler")["state"], home.get("/requests")) == ("stopped", [])
    butler.go_on()
    assert tried(home, other)["state"] == "done"


def test_stopping_its_request_stops_a_trial(home, butler):
    held(home, butler)
    [request] = home.get("/requests")
    home.admin.delete(f"/requests/{request['id']}")
    assert ended(home, "butler")["state"] == "stopped"


def test_ctrl_c_stops_the_trial(home, butler):
    butler.wait_after(4)
    # A shell's background job ignores the signal, and so would its children.
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    command = home.spawn("try", "butler")
    signal.signal(signal.SIGINT, usual)
    assert "Trying" in command.stderr.readline()
    command.send_signal(signal.SIGINT)
    assert "Traceback" not in command.communicate()[1]
    assert (command.returncode, home.get("/trials/butler")["state"]) == (1, "stopped")


def test_a_model_that_is_deleted_meanwhile(home, butler):
    butler.wait_after(4)
    command = home.spawn("try", "butler")
    eventually(lambda: butler.is_waiting)
    remover = home.spawn("rm", "butler")
    eventually(lambda: "butler" not in home.listed())
    butler.go_on()
    remover.communicate()
    assert "butler was deleted or replaced during its trial" in command.communicate()[1]
    assert "butler" not in [it["model"] for it in home.get("/trials")]


def test_a_result_does_not_pass_to_another_model_of_the_same_name(home, butler):
    tried(home, "butler")
    with Butler() as successor:
        home.connect("butler", successor.url)
    error_of(home.admin.get("/trials/butler"), 404)


def test_a_stand_in_is_not_scored_in_the_models_place(home, butler):
    with Butler() as broken:
        home.set(home.connect("broken", broken.url), failover=["butler"])
        broken.answers[CHAT] = 500, {"error": {"message": "Out of order"}}
        trial = tried(home, "broken")
    assert (trial["state"], trial["scores"]) == ("failed", [])
    assert "broken did not answer, and butler would have" in trial["error"]["message"]


def test_the_daemon_does_not_wait_for_a_trial_to_stop(daemon):
    with Butler() as butler:
        daemon.connect("butler", butler.url)
        held(daemon, butler)
        assert daemon.stop() == 0
        butler.go_on()
    assert "Requests under way" not in daemon.log
