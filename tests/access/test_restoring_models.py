"""A restore brings models back: from mirrors that mind capitals, and from other servers."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.credentials import new_key
from tests.support.daemon import Daemon, error_of
from tests.support.hub import SMOLLM
from tests.support.loopback_hub import LoopbackHub, Status

REPOSITORY, FILE = "Acme/Tiny-GGUF", "Tiny-Q4_0.gguf"
# Written by the first release, with `mine` from REPOSITORY, `starter` from SMOLLM, and a remote.
RELEASED = json.loads((Path(__file__).parents[1] / "fixtures/first-backup.json").read_text())


@pytest.fixture
def hub(tiny_file):
    with LoopbackHub() as hub:
        for name in (REPOSITORY, SMOLLM):
            hub.add_repository(name, {FILE: tiny_file.read_bytes()})
        yield hub


@pytest.fixture
def old(tmp_path, hub):
    with Daemon(tmp_path / "old", HF_ENDPOINT=hub.url) as daemon:
        yield daemon


@pytest.fixture
def new(tmp_path, hub):
    with Daemon(tmp_path / "new", HF_ENDPOINT=hub.url) as daemon:
        yield daemon


def pull(daemon, source, **fields):
    download = daemon.admin.post("/downloads", json={"source": source} | fields).json()
    return daemon.ended(download["id"])


def restore(daemon, backup):
    """Its notes, once its downloads have ended."""
    notes = daemon.admin.post("/restore", json=backup).raise_for_status().json()["notes"]
    for download in daemon.get("/downloads"):
        daemon.ended(download["id"])
    return notes


def choices(daemon, name):
    model = daemon.get(f"/models/{name}")
    return model["settings"]["top_k"], model["aliases"], model["active"]


def test_sources_keep_their_capitals(old, new, hub, tiny_file):
    tagged = hub.add_ollama_model("acme/herb:1b-q4_K_M", model=tiny_file.read_bytes())
    pull(old, f"{REPOSITORY}:Q4_0", name="mine")
    pull(old, f"{REPOSITORY}:q4_0".lower(), name="twin")
    pull(old, tagged, name="herb")
    old.stop()
    with closing(sqlite3.connect(old.home / "rockling.db")) as database, database:
        database.execute("DELETE FROM download")  # As happens after fifty more.
    old.start()
    backup = old.get("/backup")
    assert not any(model["sources"][0].islower() for model in backup["models"])
    restore(new, backup)
    assert new.listed().keys() == {"mine", "twin", "herb"}
    assert new.text("hf.co/ACME/tiny-gguf:q4_0")


def test_a_model_that_the_first_release_pulled_is_saved_with_its_capitals(old):
    pull(old, REPOSITORY)
    old.stop()
    with closing(sqlite3.connect(old.home / "rockling.db")) as database, database:
        database.execute("UPDATE file SET source = lower(source)")
    old.start()
    assert old.get("/backup")["models"][0]["sources"] == [f"hf.co/{REPOSITORY}"]


def test_a_backup_of_the_first_release_restores_even_from_a_strict_mirror(new):
    assert "Add far under that name" in " ".join(restore(new, RELEASED))
    assert choices(new, "starter")[:2] == (5, ["small"])
    [failed] = [download for download in new.get("/downloads") if download["error"]]
    assert "capitals" in failed["error"]["message"]
    new.restart()
    assert "mine is ready" in new.run("pull", REPOSITORY)
    assert choices(new, "mine") == (7, ["gpt-4"], True)


def test_settings_wait_for_their_model_by_whichever_way_it_comes_and_apply_once(
    new, hub, tiny_file
):
    hub.fail("/api/models/", *[Status(404)] * 3)
    restore(new, RELEASED)
    assert pull(new, SMOLLM)["state"] == "failed"
    for _ in range(51):  # More than the history holds.
        other = new.admin.post("/imports", json={"files": [{"name": "x.gguf", "size": 1}]})
        new.admin.delete(f"/downloads/{other.json()['id']}")
    assert pull(new, SMOLLM)["name"] == "starter"
    assert choices(new, "starter")[:2] == (5, ["small"])
    new.add("mine", tiny_file)
    assert choices(new, "mine") == (7, ["gpt-4"], True)
    new.admin.delete("/models/mine")
    new.restart()
    new.add("mine", tiny_file)
    assert choices(new, "mine")[1] == []


def test_a_remote_model_comes_back_without_its_key(home, old, new):
    home.configure(require_keys=True)
    key = new_key(home, "board")
    old.run("connect", home.url, "tiny", "--name", "far", "--key", key)
    old.set("far", top_k=7)
    old.admin.put("/aliases/gpt-4", json={"model": "far"})
    backup = old.get("/backup")
    assert key not in json.dumps(backup)
    assert restore(old, backup) == [] and old.text("far")

    new.admin.put("/aliases/far", json={"model": pull(new, REPOSITORY)["name"]})
    taken, note = restore(new, backup)
    assert "takes the name far from" in taken
    assert choices(new, "far") == (7, ["gpt-4"], True)
    new.run(*note.partition(": rockling ")[2].split(), key)
    assert new.text("gpt-4") == old.text("far") and choices(new, "far")[0] == 7


def test_a_remote_model_comes_back_while_its_server_is_off(old, new, tiny_file):
    new.connect("far", old.url, old.add("tiny", tiny_file))
    backup, before = new.get("/backup"), new.get("/models/far")
    new.admin.delete("/models/far")
    old.stop()
    damaged = json.loads(json.dumps(backup).replace(old.url, "file://"))
    assert "For far" in error_of(new.admin.post("/restore", json=damaged), 400)["message"]
    assert restore(new, backup) == []
    assert new.get("/models/far") | {"added": 0} == before | {"added": 0}
