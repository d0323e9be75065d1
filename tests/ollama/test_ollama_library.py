"""Pulling, copying and deleting, as an app and as the owner."""

import shutil

import ollama
import pytest

from tests.support.daemon import Daemon, eventually
from tests.support.loopback_hub import Corrupt, Hold, LoopbackHub
from tests.support.ollama_wire import client_of, lines_of, refusal_of
from tests.support.tiny_models import write_gguf, write_lora

GREEDY = {"temperature": 0, "num_predict": 8}


@pytest.fixture(scope="module")
def hub():
    with LoopbackHub() as hub:
        yield hub


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, hub, tiny_file):
    with Daemon(tmp_path_factory.mktemp("library"), HF_ENDPOINT=hub.url) as daemon:
        daemon.add("tiny", tiny_file)
        yield daemon


@pytest.fixture
def app(daemon):
    return client_of(daemon)


@pytest.fixture
def owner(daemon):
    return client_of(daemon, owner=True)


@pytest.fixture
def offered(hub, tiny_file, request):
    """A model that only this test pulls: its source, and the size of its file."""
    name = request.node.name
    weights = tiny_file.read_bytes() + name.encode() + bytes(4_000_000)
    return hub.add_ollama_model(f"acme/{name[-30:].strip('_')}:1b", model=weights), len(weights)


def names(client):
    return [model.model for model in client.list().models]


def refused(action, *arguments):
    with pytest.raises(ollama.ResponseError) as raised:
        action(*arguments)
    return raised.value.status_code, raised.value.error


def said(client, model):
    return client.generate(model, "Hello", options=GREEDY).response


def add_adapter(daemon, model, path):
    files = [{"name": path.name, "size": path.stat().st_size}]
    announced = daemon.admin.post("/adapters", json={"model": model, "files": files}).json()
    daemon.admin.put(f"/downloads/{announced['id']}/content", content=path.read_bytes())
    assert daemon.ended(announced["id"])["state"] == "done"


@pytest.mark.parametrize("name", ["tiny", "Tiny:LATEST", "default"])
def test_any_app_may_pull_what_is_installed(daemon, app, hub, name):
    asked = len(hub.requests)
    assert app.pull(name).status == "success"
    lines = lines_of(daemon.http.post("/api/pull", json={"name": name, "insecure": True}))
    assert [line["status"] for line in lines] == ["pulling manifest", "writing manifest", "success"]
    assert len(hub.requests) == asked


def test_an_app_is_told_how_the_owner_downloads_copies_and_deletes(app, hub, offered):
    source, asked = offered[0], len(hub.requests)
    status, message = refused(app.pull, source)
    assert status == 403 and f"rockling pull {source}" in message and "--owner" in message
    assert len(hub.requests) == asked
    assert refused(app.copy, "tiny", "stolen")[0] == 403
    status, message = refused(app.delete, "tiny")
    assert status == 403 and "rockling rm" in message
    assert "tiny:latest" in names(app) and "stolen:latest" not in names(app)


def test_a_pull_reports_progress_and_its_name_then_works(daemon, app, owner, hub, offered):
    source, size = offered
    hub.fail("/blobs/", hold := Hold(3_000_000))
    seen = []
    for progress in owner.pull(source, stream=True, insecure=True):
        seen.append(progress)
        if 0 < (progress.completed or 0) < size:
            hold.release()
    blobs = [progress for progress in seen if progress.digest]
    statuses = list(dict.fromkeys(progress.status for progress in seen))
    blob = f"pulling {blobs[0].digest.removeprefix('sha256:')[:12]}"
    assert statuses[:3] == ["pulling manifest", blob, "verifying sha256 digest"]
    assert statuses[-2:] == ["writing manifest", "success"]
    assert hub.requests_for(blobs[0].digest)
    counts = [progress.completed for progress in blobs]
    assert counts == sorted(counts) and counts[-1] == blobs[-1].total == size
    assert said(app, source) == said(app, "tiny")
    assert app.pull(source).status == "success"
    assert owner.delete(source).status == "success"
    assert refused(app.show, source)[0] == 404


def test_a_pull_goes_on_when_its_caller_hangs_up(daemon, owner, hub, offered):
    source = offered[0]
    hub.fail("/blobs/", hold := Hold(3_000_000))
    following = owner.pull(source, stream=True)
    next(progress for progress in following if progress.completed)
    following.close()
    eventually(lambda: not daemon.get("/requests"))
    hold.release()
    assert daemon.ended(daemon.get("/downloads")[-1]["id"])["state"] == "done"


def test_a_pull_that_the_owner_cancels_says_so(daemon, owner, hub, offered):
    hub.fail("/blobs/", Hold(3_000_000))
    following = owner.pull(offered[0], stream=True)
    next(progress for progress in following if progress.completed)
    daemon.admin.delete(f"/downloads/{daemon.get('/downloads')[-1]['id']}").raise_for_status()
    assert "cancelled" in refused(list, following)[1]


def test_a_failed_pull_has_a_status_or_a_last_line(daemon, owner, hub, offered):
    assert refused(owner.pull, f"{hub.host}/acme/absent:1b")[0] == 404
    assert refused(owner.pull, "/etc/hostname")[0] == 400
    hub.fail("/blobs/", Corrupt(), Corrupt())
    lines = lines_of(daemon.admin.post(f"{daemon.url}/api/pull", json={"model": offered[0]}))
    assert list(lines[-1]) == ["error"]
    assert {"status": "success"} not in lines


def test_a_copy_shares_bytes_and_nothing_else(daemon, app, owner, tiny_file, tmp_path):
    daemon.add("first", tiny_file, system="Be brief.", temperature=0.5)
    add_adapter(daemon, "first", write_lora(tmp_path / "pirate.gguf", seed=1))
    plain, adapted = said(app, "first"), said(app, "first+pirate:latest")
    assert plain != adapted
    assert owner.copy("first:latest", "Team/Second:v2").status == "success"
    first, second = daemon.get("/models/first"), daemon.get("/models/team/second:v2")
    assert second["settings"] == first["settings"]
    assert (daemon.models / second["files"][0]["path"]).samefile(first["files"][0]["path"])

    daemon.set("first", temperature=1)
    assert daemon.get("/models/team/second:v2")["settings"]["temperature"] == 0.5
    owner.delete("first")
    assert refused(app.show, "first")[0] == 404 and "first" not in daemon.loaded()
    assert (said(app, "team/second:v2"), said(app, "team/second:v2+pirate")) == (plain, adapted)


def test_a_split_model_that_was_copied_in_by_hand_can_be_copied(daemon, app, owner, tmp_path):
    for part in write_gguf(tmp_path / "by-hand.gguf", shards=3):
        shutil.copy(part, daemon.models)
    eventually(lambda: "by-hand:latest" in names(app))
    owner.copy("by-hand", "kept")
    owner.delete("by-hand")
    assert not list(daemon.models.glob("*.gguf"))
    assert said(app, "kept") == said(app, "tiny")


def test_a_copy_never_overwrites(daemon, owner):
    owner.copy("tiny", "taken")
    daemon.admin.put("/aliases/nickname", json={"model": "taken"}).raise_for_status()
    before = sorted(daemon.models.rglob("*"))
    assert owner.copy("tiny", "tiny:latest").status == "success"
    for destination, status in [("taken", 409), ("nickname", 409), ("default", 400), ("../x", 400)]:
        assert refused(owner.copy, "tiny", destination)[0] == status
    assert refused(owner.copy, "absent", "other")[0] == 404
    assert sorted(daemon.models.rglob("*")) == before
    response = daemon.admin.post(f"{daemon.url}/api/copy", json={"source": "tiny"})
    assert "`destination`" in refusal_of(response)


def test_every_listed_name_works_and_deletes_only_itself(daemon, app, owner, tiny_file, tmp_path):
    daemon.add("base", tiny_file)
    daemon.admin.put("/aliases/gpt-4o", json={"model": "base"}).raise_for_status()
    add_adapter(daemon, "base", write_lora(tmp_path / "poet.gguf", seed=2))
    for name in ("gpt-4o:latest", "base+poet:latest"):
        assert name in names(app)
        assert app.pull(name).status == "success"
        assert "completion" in app.show(name).capabilities
        assert app.chat(name, [{"role": "user", "content": "Hi"}], options=GREEDY).model == name
        assert daemon.text(name)
        assert app.generate(name, keep_alive=0).done_reason == "unload"
        assert owner.delete(name).status == "success"
        assert name not in names(app) and refused(app.show, name)[0] == 404
    assert said(app, "base")
    assert refused(owner.delete, "default")[0] == 400
    assert refused(owner.delete, "absent")[0] == 404
