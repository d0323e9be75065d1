"""A call to the models' disk that does not return holds up only the work that made it."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support import uploads
from tests.support.daemon import Daemon, eventually
from tests.support.stalling_disk import StallingDisk


@pytest.fixture
def disk(tmp_path):
    return StallingDisk(tmp_path / "disk")


@pytest.fixture
def daemon(tmp_path, disk, tiny_file):
    with Daemon(tmp_path, **disk.variables) as daemon:
        daemon.add("tiny", tiny_file)
        daemon.http.timeout = daemon.admin.timeout = 60
        yield daemon


def assert_chats_and_settings_work(daemon):
    daemon.set("tiny", top_k=3)
    assert daemon.http.post(uploads.CHAT, content=uploads.chat()).is_success


def assert_all_else_works(daemon, tiny_file):
    assert_chats_and_settings_work(daemon)
    # Without a limit, it would get through once the daemon had given the stalled work up.
    ThreadPoolExecutor().submit(daemon.add, "other", tiny_file).result(60)
    assert daemon.admin.delete("/models/other").is_success


def test_a_stalled_inspection_of_a_copied_file(daemon, disk, tiny_file):
    shutil.copy(tiny_file, hidden := daemon.models / ".hidden")
    with disk.stalling("open .*/slow.gguf") as stalled:
        hidden.rename(daemon.models / "slow.gguf")
        stalled()
        assert_all_else_works(daemon, tiny_file)
        assert list(daemon.listed()) == ["tiny"]
    eventually(lambda: "slow" in daemon.listed())


@pytest.mark.parametrize("call", ["fsync .*/{id}/slow.gguf", "os.rename .*/{id}$"])
def test_a_stalled_install(daemon, disk, tiny_file, call):
    files = [{"name": "slow.gguf", "size": tiny_file.stat().st_size}]
    download_id = daemon.admin.post("/imports", json={"files": files}).json()["id"]
    with disk.stalling(call.format(id=download_id)) as stalled:
        daemon.admin.put(f"/downloads/{download_id}/content", content=tiny_file.read_bytes())
        stalled()
        assert_all_else_works(daemon, tiny_file)
    assert daemon.ended(download_id)["state"] == "done"
    assert daemon.text("slow")


def test_a_stalled_sync_of_the_folder(daemon, disk, tiny_file):
    with ThreadPoolExecutor() as background, disk.stalling("fsync .*/models$") as stalled:
        adding = background.submit(daemon.add, "slow", tiny_file)
        stalled()
        assert_chats_and_settings_work(daemon)
        assert list(daemon.listed()) == ["tiny"]
    assert daemon.text(adding.result())
    assert list(daemon.listed()) == ["tiny", "slow"]


def test_a_stalled_removal(daemon, disk, tiny_file):
    daemon.add("slow", tiny_file)
    with ThreadPoolExecutor() as background, disk.stalling("os.remove .*/slow/") as stalled:
        removing = background.submit(daemon.admin.delete, "/models/slow")
        stalled()
        assert_all_else_works(daemon, tiny_file)
    assert removing.result().is_success and list(daemon.listed()) == ["tiny"]


def test_many_questions_to_a_stalled_disk_leave_threads_for_chats(daemon, disk):
    def ask(path):
        head = uploads.head(0, path, f"Authorization: Bearer {daemon.token}", method="GET")
        return connections.enter_context(uploads.send(daemon, head))

    with ExitStack() as connections:
        with disk.stalling("statvfs .*/models$") as stalled:
            # The loop's own pool has 32 threads at most.
            asked = [ask(f"/admin/api/{page}") for page in ("status", "doctor") * 33]
            stalled()
            assert_chats_and_settings_work(daemon)
        assert all(uploads.answer(connection).is_success for connection in asked)
