"""Pulls through the real daemon, from a mirror that knows files by their branch alone."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.daemon import Daemon, eventually
from tests.support.loopback_hub import Corrupt, Hold, LoopbackHub, Status
from tests.support.stalling_disk import StallingDisk
from tests.support.tiny_models import write_gguf

REPOSITORY = "acme/Tiny-GGUF"
FIRST, SECOND = (f"tiny-Q4_0-0000{number}-of-00002.gguf" for number in (1, 2))
MIDWAY = 2_000_000


@pytest.fixture(scope="module")
def upload(tmp_path_factory):
    """Makes a split model, whose every part depends on `padding`."""
    parts = write_gguf(tmp_path_factory.mktemp("split") / "tiny-Q4_0.gguf", shards=2)
    return lambda padding: {p.name: p.read_bytes() + padding * 2 * MIDWAY for p in parts}


@pytest.fixture
def hub(upload):
    with LoopbackHub() as hub:
        hub.by_branch_only = ("tree", "resolve")
        hub.add_repository(REPOSITORY, upload(b"a"))
        yield hub


@pytest.fixture
def daemon(tmp_path, hub):
    with Daemon(tmp_path, HF_ENDPOINT=hub.url) as daemon:
        yield daemon


def stored(daemon):
    return {path.name: path.read_bytes() for path in daemon.models.rglob("*") if path.is_file()}


def held_in(daemon, hub, part):
    hub.fail(part, hold := Hold(MIDWAY))
    download_id = daemon.admin.post("/downloads", json={"source": REPOSITORY}).json()["id"]
    eventually(lambda: any(p.stat().st_size for p in daemon.models.rglob(f"{part}.part")))
    return download_id, hold


@pytest.mark.parametrize("views", [("tree",), ("tree", "resolve")])
def test_a_mirror_that_lists_by_branch_is_taken_and_checked(daemon, hub, upload, views):
    hub.by_branch_only, hub.page_size = views, 1
    hub.fail(SECOND, Corrupt(), Corrupt())
    assert "wrong checksum" in daemon.refuses("pull", REPOSITORY)
    daemon.run("pull", REPOSITORY)
    assert stored(daemon) == upload(b"a") and daemon.text("tiny")
    assert len(hub.requests_for(FIRST)) == 1


@pytest.mark.parametrize("padding", [b"b", b"longer"])
def test_a_branch_that_moves_during_a_pull_never_mixes_two_uploads(daemon, hub, upload, padding):
    download_id, hold = held_in(daemon, hub, FIRST)
    hub.add_repository(REPOSITORY, upload(padding))
    hold.release()
    assert daemon.ended(download_id)["state"] == "done"
    assert stored(daemon) == upload(padding)


@pytest.mark.parametrize(("padding", "continued"), [(b"a", True), (b"b", False)])
def test_a_resumed_pull_keeps_only_what_the_branch_still_has(
    daemon, hub, upload, padding, continued
):
    download_id, _ = held_in(daemon, hub, SECOND)
    daemon.kill()
    hub.add_repository(REPOSITORY, upload(padding))
    hub.requests.clear()
    daemon.start()
    assert daemon.ended(download_id)["state"] == "done"
    assert stored(daemon) == upload(padding)
    assert ["range" in request.headers for request in hub.requests_for(SECOND)] == [continued]


def test_progress_stays_while_a_resumed_pull_reads_what_it_holds(tmp_path, hub):
    disk = StallingDisk(tmp_path / "disk")
    with Daemon(tmp_path, HF_ENDPOINT=hub.url, **disk.variables) as daemon:
        download_id, _ = held_in(daemon, hub, SECOND)
        daemon.kill()
        held = sum(map(len, stored(daemon).values()))
        with disk.stalling(f"open .*/{SECOND}.part") as stalled:
            daemon.start()
            stalled()
            assert daemon.get(f"/downloads/{download_id}")["completed"] == held


def test_the_spelling_of_a_model_that_was_found_is_not_blamed(daemon, hub):
    hub.add_repository("acme/unlisted", {"m.gguf": b""})
    hub.add_repository("acme/checkpoint", {"config.json": b"{}", "model.safetensors": b""})
    from_registry = hub.add_ollama_model("library/herb:1b", model=b"GGUF")
    for absent in ("unlisted/tree/", "config.json", FIRST, "/blobs/"):
        hub.fail(absent, *[Status(404)] * 2)
    for source in ("acme/unlisted", "acme/checkpoint", REPOSITORY, from_registry, "qwen3-1.7b"):
        message = daemon.refuses("pull", source)
        assert "does not have" in message and "spelling" not in message
    assert "spelling" in daemon.refuses("pull", "acme/Tiny-GUFF")


def test_the_tests_own_checkpoints_come_from_such_a_mirror_too(hub, tmp_path):
    names = ["config", "tokenizer", "tokenizer_config", "generation_config"]
    files = {f"{name}.json": name.encode() for name in names} | {"model.safetensors": b"weights"}
    hub.add_repository("acme/checkpoint", files)
    script = "from tests.support.hub import checkpoint; print(checkpoint('acme/checkpoint'))"
    variables = os.environ | {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)
    assert {path.name: path.read_bytes() for path in Path(printed.strip()).iterdir()} == files
