"""Pulls through the real daemon, from a hub on loopback that misbehaves."""

import os
import resource

import gguf
import numpy as np
import psutil
import pytest

from tests.support import hub as real_hub
from tests.support.daemon import Daemon, error_of, eventually
from tests.support.loopback_hub import Corrupt, Cut, Hold, IgnoreRange, LoopbackHub, Status
from tests.support.stalling_disk import StallingDisk
from tests.support.tiny_models import write_gguf

FILE = "tiny-Q4_0.gguf"
REPOSITORY = "acme/Tiny-GGUF"
MIDWAY = 3_000_000


@pytest.fixture(scope="module")
def weights(tiny_file):
    return tiny_file.read_bytes() + bytes(2 * MIDWAY)


@pytest.fixture
def hub(weights):
    with LoopbackHub() as hub:
        hub.add_repository(REPOSITORY, {FILE: weights, "README.md": b"Tiny."})
        yield hub


@pytest.fixture
def daemon(tmp_path, hub):
    with Daemon(tmp_path, HF_ENDPOINT=hub.url, HF_TOKEN="hf_secret") as daemon:
        yield daemon


def begin(daemon, source=REPOSITORY, **fields):
    return (
        daemon.admin.post("/downloads", json={"source": source} | fields)
        .raise_for_status()
        .json()["id"]
    )


def stored(daemon):
    return sorted(path for path in daemon.models.rglob("*") if path.is_file())


def held_midway(daemon, hub):
    hub.fail(FILE, hold := Hold(MIDWAY))
    download_id = begin(daemon)
    eventually(lambda: any(path.stat().st_size > MIDWAY / 3 for path in stored(daemon)))
    return download_id, hold


def projector(path):
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_tensor("weight", np.zeros(8, np.float32))
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    return path.read_bytes()


def assert_whole(daemon, weights):
    assert [path.read_bytes() == weights for path in stored(daemon)] == [True]
    assert daemon.text("tiny")


def test_a_pull_comes_through_every_passing_fault(daemon, hub, weights):
    with LoopbackHub() as hub.storage:
        hub.fail("/tree/", Status(503))
        hub.fail(FILE, Status(429, {"Retry-After": "1"}))
        hub.storage.fail(FILE, Cut(MIDWAY), (IgnoreRange(), Cut(MIDWAY + 10**6)))
        assert "tiny is ready" in daemon.run(
            "pull", f" https://huggingface.co/{REPOSITORY}/tree/main "
        )
        assert not any("authorization" in request.headers for request in hub.storage.requests)
    assert hub.requests[0].headers["authorization"] == "Bearer hf_secret"
    assert_whole(daemon, weights)


def test_a_pull_that_cannot_succeed_says_why_and_installs_nothing(daemon, hub, weights):
    hub.add_repository("acme/gated", {FILE: weights}, token="another")
    hub.add_repository("acme/hostile", {"..\\..\\x-Q4_0.gguf": weights})
    hub.add_repository("acme/corrupt", {"bad-Q4_0.gguf": weights})
    hub.fail("bad-Q4_0.gguf", *[Corrupt()] * 20)
    reasons = {
        "acme/absent": "acme/absent",
        "acme/gated": "HF_TOKEN",
        "acme/hostile": "slash",
        "acme/corrupt": "wrong checksum",
        hub.add_file("page.gguf", b"<!DOCTYPE html><p>Sign in"): "HTML page",
        hub.add_file("cut.gguf", weights[:50_000]): "truncated",
        hub.add_file("lfs.gguf", b"version https://git-lfs.github.com/spec/v1\n"): "LFS pointer",
    }
    for source, reason in reasons.items():
        assert reason in daemon.refuses("pull", source)
    assert daemon.listed() == {} and stored(daemon) == []


def test_names_that_climb_stay_in_the_models_folder(daemon, hub, weights, tmp_path):
    hub.add_repository("acme/climber", {"../../../out-Q4_0.gguf": weights})
    daemon.ended(begin(daemon, "acme/climber"))
    assert all(daemon.models in path.parents for path in tmp_path.parent.rglob("out-Q4_0*"))
    for body in (
        {"files": [{"name": "../x", "size": 1}]},
        {"files": [{"name": "x", "size": 1}], "name": "../x"},
    ):
        error_of(daemon.admin.post("/imports", json=body), 400)


def test_ollamas_registry_and_split_files_with_their_projector(daemon, hub, weights, tmp_path):
    daemon.run(
        "pull", hub.add_ollama_model("library/herb:1b", model=weights, template=b"{{ .Go }}")
    )
    parts = write_gguf(tmp_path / "split-Q8_0.gguf", shards=3)
    files = {part.name: part.read_bytes() for part in parts}
    hub.add_repository("acme/split", files | {"mmproj-f16.gguf": projector(tmp_path / "mmproj")})
    daemon.run("pull", "hf.co/acme/split:q8_0")
    assert daemon.text("herb:1b") == daemon.text("SPLIT:Q8_0")
    assert daemon.get("/models/split:q8_0")["files"][0]["companions"] == ["mmproj-f16.gguf"]


def test_pause_keeps_the_bytes_across_a_restart_and_resume_goes_on(daemon, hub, weights):
    download_id, _ = held_midway(daemon, hub)
    moving = daemon.get(f"/downloads/{download_id}")
    assert moving["total"] == len(weights) and moving["speed"] > 0 and moving["seconds_left"] > 0
    daemon.run("downloads", "pause", download_id)
    daemon.restart()
    assert "paused" in daemon.run("downloads")
    daemon.run("downloads", "resume", download_id)
    assert daemon.ended(download_id)["state"] == "done"
    assert int(hub.requests_for(FILE)[-1].headers["range"].strip("bytes=-")) > MIDWAY / 3
    assert_whole(daemon, weights)


def test_cancel_leaves_nothing(daemon, hub):
    download_id, _ = held_midway(daemon, hub)
    daemon.run("downloads", "cancel", download_id)
    assert daemon.listed() == {} and stored(daemon) == []
    assert "cancelled" in daemon.refuses("downloads", "resume", download_id)


def test_pulls_of_one_model_share_a_transfer_and_then_need_no_network(daemon, hub):
    first, hold = held_midway(daemon, hub)
    assert begin(daemon, "hf.co/ACME/tiny-gguf") == first
    twin = begin(daemon, name="twin")
    hold.release()
    assert [daemon.ended(download)["state"] for download in (first, twin)] == ["done"] * 2
    assert len(hub.requests_for(FILE)) == 1
    hub.requests.clear()
    for source in (REPOSITORY, "Tiny:latest"):
        assert daemon.admin.post("/downloads", json={"source": source}).json()["state"] == "done"
    assert hub.requests == []
    daemon.run("rm", "tiny")
    assert daemon.text("twin")


def test_a_name_that_is_taken_is_refused_before_the_transfer(daemon, hub, tiny_file):
    daemon.add("mine", tiny_file)
    assert "belongs to another model" in daemon.refuses("pull", REPOSITORY, "--name", "Mine")
    assert hub.requests_for(FILE) == []


def test_a_password_in_a_url_is_used_and_never_shown(daemon, hub, weights):
    daemon.run("pull", hub.add_file("web.gguf", weights).replace("://", "://me:hunter2@"))
    assert "authorization" in hub.requests[-1].headers
    assert (
        "hunter2" not in daemon.run("downloads", "--json") + daemon.run("show", "web") + daemon.log
    )


def test_a_real_pull_survives_kill_9_without_starting_over(tmp_path):
    disk = StallingDisk(tmp_path / "disk")
    with Daemon(tmp_path, **disk.variables) as daemon:
        with disk.stalling("os.rename .*/model.safetensors.part"):  # A fast hub could be done.
            download_id = begin(daemon, real_hub.SMOLLM, quant="q4_0")
            eventually(lambda: daemon.get(f"/downloads/{download_id}")["completed"] > 20e6, 300)
            daemon.kill()
        [part] = daemon.models.rglob("model.safetensors.part")
        os.link(part, witness := tmp_path / "witness")
        held = part.stat().st_size
        daemon.start()
        assert daemon.get(f"/downloads/{download_id}")["completed"] >= held
        assert daemon.ended(download_id)["state"] == "done"
        assert witness.stat().st_size > 250e6
        assert daemon.text("default", "One, two, three,", max_tokens=1) == " four"


def test_a_killed_converter_costs_no_download(tmp_path, hub, weights):
    disk = StallingDisk(tmp_path / "disk")
    with Daemon(tmp_path, HF_ENDPOINT=hub.url, **disk.variables) as daemon:
        with disk.stalling(f"open .*/{FILE}$") as stalled:
            download_id = begin(daemon)
            stalled()
            [converter] = psutil.Process(daemon.process.pid).children()
            converter.kill()
        assert "memory" in daemon.ended(download_id)["error"]["message"]
        daemon.run("pull", REPOSITORY)
        assert len(hub.requests_for(FILE)) == 1
        assert_whole(daemon, weights)


def test_free_space_is_checked_before_any_weights_move(daemon, hub, weights):
    hub.add_repository("acme/vast", {FILE: weights}, sizes={FILE: 10**15})
    assert "of disk" in daemon.refuses("pull", "acme/vast:Q4_0")
    assert hub.requests_for(FILE) == []


def test_a_disk_that_stops_taking_writes_loses_nothing(daemon, hub, weights, tiny_file):
    daemon.add("old", tiny_file, temperature=0.3)
    download_id, hold = held_midway(daemon, hub)
    # From here on no file of the daemon's can grow, its database included.
    unlimited = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (1, unlimited[1]))
    hold.release()
    assert daemon.ended(download_id)["state"] == "failed"
    assert "disk" in daemon.refuses("set", "old", "temperature=0.9")
    assert daemon.text("old")
    daemon.kill()
    daemon.start()
    assert daemon.get("/models/old")["settings"]["temperature"] == 0.3
    assert daemon.ended(download_id)["state"] == "done"
    assert "range" in hub.requests_for(FILE)[-1].headers
