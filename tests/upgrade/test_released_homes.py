"""A home that a release has written opens with everything in it. `record.py` makes the homes."""

import time
from contextlib import contextmanager

import pytest

from tests.support.clock import Clock
from tests.support.credentials import bearer, browser, logged_in, signed_on
from tests.support.daemon import Daemon, error_of, eventually
from tests.support.foreign_server import ForeignServer, delta, sse
from tests.support.loopback_hub import LoopbackHub
from tests.support.npu import Board
from tests.support.oidc_provider import Provider
from tests.support.tiny_vision import picture_part
from tests.upgrade import snapshot
from tests.upgrade.answers import answers

COMPLETIONS = "/v1/chat/completions"


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    return snapshot.write_seeds(tmp_path_factory.mktemp("seeds"))


@pytest.fixture(scope="module", params=sorted(snapshot.HOMES.iterdir()), ids=lambda it: it.name)
def release(request):
    return request.param


@contextmanager
def rebuilt(release, folder, seeds):
    """Not yet started. Its clock says a minute after the recording, so that nothing has expired."""
    with LoopbackHub() as hub, ForeignServer() as server, Provider() as provider:
        clock = Clock(folder)
        board = Board(folder, "1.3.0", HF_ENDPOINT=hub.url, **clock.variables)
        places = snapshot.places(board, hub, server, provider)
        board.hub, board.server = hub, server
        board.recorded = snapshot.rebuild(release, board.home, seeds, places)
        board.secrets = board.recorded["secrets"]
        clock.step(round(board.recorded["time"] + 60 - time.time()))
        provider.claims |= {"iat": int(clock.now()), "exp": int(clock.now()) + 3600}
        yield board


@pytest.fixture(scope="module")
def home(release, tmp_path_factory, seeds):
    with rebuilt(release, tmp_path_factory.mktemp("upgraded"), seeds) as board, board:
        board.at_start = answers(board)
        board.speeds_at_start = board.listed()["pulled"]["speeds"]
        board.http.headers.update(bearer(board.secrets["keys"]["app"]))
        yield board


def known_part(found, recorded):
    """`found` without the fields that have been added since."""
    if isinstance(found, dict) and isinstance(recorded, dict):
        return {name: known_part(found[name], recorded[name]) for name in found if name in recorded}
    if isinstance(found, list) and isinstance(recorded, list) and len(found) == len(recorded):
        return list(map(known_part, found, recorded))
    return found


@pytest.mark.parametrize(
    "subject", ["models", "listing", "digests", "config", "keys", "logins", "downloads", "backup"]
)
def test_the_owner_sees_what_the_release_showed(home, subject):
    recorded = home.recorded["answers"][subject]
    assert recorded and known_part(home.at_start[subject], recorded) == recorded


def test_the_pinned_model_and_the_one_that_an_app_kept_are_loaded_again(home):
    eventually(lambda: {"embedder", "dropped"} <= home.loaded().keys())
    loaded = home.loaded()
    assert loaded["embedder"]["pinned"] and not loaded["dropped"]["pinned"]
    eventually(lambda: home.loaded()["dropped"]["unloads_in"] is None)


def test_a_known_system_prompt_is_computed_before_anyone_asks(home):
    def warmed():
        return {it["model"] for it in home.get("/activity") if it["route"] == "warming"}

    assert eventually(warmed) == {"chat"}


def test_speeds_charts_and_the_notice_of_damage_are_kept(home):
    speeds, samples = home.recorded["speeds"], home.recorded["history"]
    assert speeds and known_part(home.speeds_at_start, speeds) == speeds
    assert samples and known_part(home.get("/history")[: len(samples)], samples) == samples
    assert any("The database was damaged" in it["message"] for it in home.get("/doctor"))


def test_every_model_answers_by_each_of_its_names(home):
    names = ("chat", "default", "gpt-4o", "twin", "dropped", "pulled", "small", "herb")
    [plain] = {home.text(name) for name in (*names, "fallen-back")}
    assert home.text("chat+pirate") == home.text("twin+pirate@0.5") != plain
    assert home.text("split") != plain
    assert home.text("npu", "say:Hello;") == "Hello"
    assert home.chat("vision", [picture_part()]).is_success
    assert home.http.post("/v1/embeddings", json={"model": "embedder", "input": "Hi"}).is_success


def test_a_remote_model_has_its_key_and_its_failover(home):
    home.server.answers = {
        "/v1/models": (200, {"data": [{"id": "big", "kind": "chat"}]}),
        COMPLETIONS: (200, sse(delta("stop", content="From afar."))),
    }
    assert home.reply("desktop", "Hi") == "From afar."
    assert home.server.asked[-1][1]["Authorization"] == "Bearer the-desktops-key"
    home.server.answers = dict.fromkeys(home.server.answers, (504, b""))
    assert home.chat("desktop", "Hi").headers["x-rockling-failover"] == "chat"


def test_a_paused_download_goes_on_where_it_stopped(home, seeds):
    [paused] = [it for it in home.at_start["downloads"] if it["state"] == "paused"]
    [part] = home.models.glob(".incoming/*/*.part")
    held = part.stat().st_size
    home.hub.add_file("paused.gguf", seeds["tiny.gguf"].read_bytes())
    home.admin.post(f"/downloads/{paused['id']}/resume").raise_for_status()
    assert home.ended(paused["id"])["state"] == "done"
    request = home.hub.requests_for("paused.gguf")[-1]
    assert request.headers["range"] == f"bytes={held}-"
    assert home.text("paused") == home.text("dropped")


def assert_keys_hold(daemon, keys):
    def status(key, path):
        return browser(daemon, **bearer(key)).get(path).status_code

    assert (status(keys["app"], "/v1/models"), status(keys["app"], "/admin/api/keys")) == (200, 403)
    assert status(keys["owner"], "/admin/api/keys") == 200
    revoked = browser(daemon, **bearer(keys["revoked"])).get("/v1/models")
    assert "revoked" in error_of(revoked, 401)["message"]
    assert "requires keys" in error_of(browser(daemon).get("/v1/models"), 401)["message"]


def test_keys_and_the_admin_token_open_what_they_did(home):
    assert home.token == home.secrets["token"]
    assert_keys_hold(home, home.secrets["keys"])


def test_logins_the_password_single_sign_on_and_an_unused_link_still_work(home):
    for cookie in home.secrets["cookies"].values():
        assert browser(home, Cookie=f"rockling_login={cookie}").get("/admin/api/keys").is_success
    assert logged_in(home, home.secrets["password"]).get("/admin/api/keys").is_success
    assert signed_on(home).get("/admin/api/keys").is_success
    body = {"link": home.secrets["link"], "password": "another good password"}
    assert browser(home).post("/admin/api/password", json=body).is_success


def test_the_releases_daily_backup_replaces_a_damaged_database(release, tmp_path, seeds):
    with rebuilt(release, tmp_path, seeds) as board:
        (board.home / "rockling.db").write_text("Another power cut.")
        with board:
            recorded = board.recorded["answers"]
            assert known_part(answers(board), recorded) == recorded
            assert_keys_hold(board, board.secrets["keys"])


def test_the_releases_backup_file_restores_on_a_new_board(home, tmp_path, seeds):
    weights, recorded = seeds["tiny.gguf"].read_bytes(), home.recorded["answers"]
    home.hub.add_repository("acme/tiny-gguf", {"tiny-q4_0.gguf": weights})
    with Daemon(tmp_path, HF_ENDPOINT=home.hub.url) as new:
        new.admin.post("/restore", json=recorded["backup"]).raise_for_status()
        for download in new.get("/downloads"):
            new.ended(download["id"])
        pulled = new.get("/models/small")
        assert (pulled["name"], pulled["settings"]["top_p"]) == ("pulled", 0.5)
        assert new.get("/backup")["settings"] == recorded["backup"]["settings"]
        assert_keys_hold(new, home.secrets["keys"])
