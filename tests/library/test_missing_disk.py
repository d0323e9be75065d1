"""ROCKLING_MODELS on a disk that is not mounted."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest

from appliance.board.models_disk import MARKER
from tests.support.daemon import ROCKLING, Daemon, error_of, eventually
from tests.support.loopback_hub import Hold, LoopbackHub

AWAY = "The disk with the models is missing from"


@pytest.fixture
def mount_point(tmp_path):
    (tmp_path / "ssd").mkdir()
    return tmp_path / "ssd"


@contextmanager
def unmounted(mount_point):
    """Leaving fails if anything was written under the bare mount point."""
    disk = mount_point.rename(mount_point.with_name("unplugged"))
    mount_point.mkdir()
    yield
    mount_point.rmdir()
    disk.rename(mount_point)


def become(daemon, state):
    eventually(lambda: daemon.listed()["tiny"]["state"] == state)


@pytest.mark.parametrize("subfolder", ["", "rockling"])
def test_nothing_is_written_and_every_answer_names_the_disk(
    tmp_path, mount_point, tiny_file, subfolder
):
    folder, files = mount_point / subfolder, [{"name": "other.gguf", "size": 1}]
    with LoopbackHub() as hub, Daemon(tmp_path, ROCKLING_MODELS=folder) as daemon:
        url = hub.add_file("other.gguf", tiny_file.read_bytes())
        daemon.add("tiny", tiny_file, top_k=3)
        with unmounted(mount_point):
            become(daemon, "missing")
            daemon.restart()
            assert f"{AWAY} {folder}." in error_of(daemon.complete("default"), 422)["message"]
            for refused in (
                daemon.complete("tiny"),
                daemon.admin.post("/downloads", json={"source": url}),
                daemon.admin.post("/imports", json={"files": files}),
                daemon.admin.post("/adapters", json={"model": "tiny", "files": files}),
                daemon.admin.post(f"{daemon.url}/api/pull", json={"model": url}),
                daemon.admin.post(
                    f"{daemon.url}/api/copy", json={"source": "tiny", "destination": "b"}
                ),
                daemon.admin.delete("/models/tiny"),
            ):
                assert (
                    refused.is_error and AWAY in refused.text and "rockling use" not in refused.text
                )
            assert AWAY in daemon.admin.get("/doctor").text
        become(daemon, "ready")
        assert daemon.text("default") and daemon.get("/models/tiny")["settings"]["top_k"] == 3
        daemon.add("other", tiny_file)


def test_a_first_download_waits_on_its_disk_through_a_boot_without_it(
    tmp_path, mount_point, tiny_file
):
    with LoopbackHub() as hub, Daemon(tmp_path, ROCKLING_MODELS=mount_point / "m") as daemon:
        body = {"source": hub.add_ollama_model("acme/tiny:latest", model=tiny_file.read_bytes())}
        hub.fail("/blobs/", Hold(20_000))
        download_id = daemon.admin.post("/downloads", json=body).json()["id"]
        eventually(lambda: daemon.get(f"/downloads/{download_id}")["completed"])
        daemon.stop()
        with unmounted(mount_point):
            daemon.start()
            assert AWAY in daemon.ended(download_id)["error"]["message"]
        daemon.admin.post("/downloads", json=body)
        assert daemon.ended(download_id)["state"] == "done"
        assert "range" in hub.requests_for("/blobs/")[-1].headers


def test_a_folder_moved_to_a_disk_is_missed_before_it_was_ever_seen_there(
    tmp_path, mount_point, tiny_file
):
    with Daemon(tmp_path) as daemon:
        daemon.add("tiny", tiny_file)
    daemon.models.rename(folder := mount_point / "rockling")
    moved = Daemon(tmp_path, ROCKLING_MODELS=folder)
    with unmounted(mount_point), moved:
        assert AWAY in moved.refuses("import", tiny_file, "--name", "other")
        assert AWAY in moved.spawn("doctor").communicate()[0]
    with moved:
        become(moved, "ready")
        assert (folder / MARKER).exists()


def test_a_disk_mounted_on_the_usual_folder_is_missed_too(tmp_path, tiny_file):
    (usual := tmp_path / "home/models").mkdir(parents=True)
    script = 'mount -t tmpfs tmpfs "$0" && exec "$@"'
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, usual]
    with Daemon(tmp_path, [*mounted, *ROCKLING]) as daemon:
        daemon.add("tiny", tiny_file)
    with Daemon(tmp_path) as daemon:
        assert AWAY in daemon.refuses("import", tiny_file, "--name", "other")
    assert not list(usual.iterdir())


def test_the_owner_may_empty_the_folder_or_replace_its_disk(tmp_path, mount_point, tiny_file):
    with Daemon(tmp_path, ROCKLING_MODELS=mount_point / "my models") as daemon:
        daemon.add("tiny", tiny_file)
        shutil.rmtree(mount_point / "my models/tiny")
        become(daemon, "missing")
        assert "pull it again" in error_of(daemon.complete("default"), 422)["message"]
        daemon.add("tiny", tiny_file)

        shutil.rmtree(mount_point / "my models")
        become(daemon, "missing")
        remedy = daemon.refuses("import", tiny_file).split("`")[1]
        subprocess.run(["sh", "-c", remedy], check=True)
        assert daemon.text(daemon.add("tiny", tiny_file))
