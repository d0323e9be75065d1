"""The models folder as plain files."""

import asyncio
import shutil
import threading
from functools import partial

from appliance.board.models_disk import MARKER
from appliance.core.home import Home
from appliance.models.library import Library
from appliance.models.records import add_file
from appliance.models.watcher import FolderWatcher
from appliance.store.database import Database
from appliance.store.tables import FileRow
from tests.support.daemon import Daemon, error_of, eventually
from tests.support.tiny_models import write_gguf, write_lora


def state(daemon, name):
    return daemon.listed().get(name, {}).get("state")


def test_a_file_appears_vanishes_and_returns_with_its_settings(daemon, tiny_file):
    shutil.copy(tiny_file, copy := daemon.models / "My Model (v2).GGUF")
    eventually(lambda: state(daemon, "my-model-v2") == "ready")
    daemon.set("default", max_tokens=3)
    copy.unlink()
    eventually(lambda: state(daemon, "my-model-v2") == "missing")
    assert "missing" in error_of(daemon.complete("my-model-v2"), 422)["message"]
    assert daemon.http.get("/v1/models").json()["data"] == []
    (daemon.models / "moved").mkdir()
    shutil.copy(tiny_file, daemon.models / "moved/my-model-v2")
    eventually(lambda: state(daemon, "my-model-v2") == "ready")
    assert daemon.complete("my-model-v2", max_tokens=None).json()["usage"]["completion_tokens"] == 3


def test_what_is_no_model_is_named_for_what_it_is(daemon, tiny_file):
    whole = tiny_file.read_bytes()
    files = {
        "cut": (whole[:-9000], "truncated: 9 kB short"),
        "stub": (whole[:100], "truncated"),
        "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        "page": (b"\xef\xbb\xbf\n<html>", "HTML page"),
        "old": (b"tjgg\3\0\0\0", "old ggml format"),
        "nothing": (b"", "empty"),
    }
    for name, (content, _) in files.items():
        (daemon.models / f"{name}.gguf").write_bytes(content)
    (daemon.models / "README.txt").write_text("My models.")
    write_lora(daemon.models / "lora.gguf", seed=0)
    eventually(lambda: len(daemon.listed()) >= len(files))
    assert {
        name: files[name][1] in m["problem"] for name, m in daemon.listed().items()
    } == dict.fromkeys(files, True)
    (daemon.models / "cut.gguf").write_bytes(whole)
    eventually(lambda: state(daemon, "cut") == "ready")


def test_a_file_is_left_alone_while_it_grows(tmp_path, tiny_file):
    async def watch():
        library = Library(Database(tmp_path / "db"), Home(tmp_path, tmp_path / "models"))
        library.folder.mkdir()
        watcher, whole = FolderWatcher(library), tiny_file.read_bytes()
        for size in (1000, 2000, len(whole)):
            (library.folder / "m.gguf").write_bytes(whole[:size])
            await watcher.look()
            assert library.models == {}
        await watcher.look()
        assert library.models["m"].problem is None

    asyncio.run(watch())


def test_a_folder_that_an_install_has_yet_to_record_is_left_alone(tmp_path, tiny_file, monkeypatch):
    moved, synced = threading.Event(), threading.Event()
    monkeypatch.setattr("appliance.models.library.sync", lambda _: moved.set() or synced.wait(60))

    async def watch():
        library = Library(Database(tmp_path / "db"), Home(tmp_path, tmp_path / "models"))
        (staged := library.folder / ".staged").mkdir(parents=True)
        shutil.copy(tiny_file, staged / "tiny.gguf")
        file = FileRow(path="tiny.gguf", model="m", size=0, stamp="", findings={"format": "gguf"})
        record = partial(add_file, file=file, settings={})
        installing = asyncio.create_task(library.install("m", {staged: file}, record))
        await asyncio.to_thread(moved.wait, 60)
        watcher = FolderWatcher(library)
        for _ in range(3):
            await watcher.look()
        synced.set()
        await installing
        assert list(library.models) == ["m"]

    asyncio.run(watch())


def test_the_folder_can_move_and_a_split_model_counts_once(tmp_path):
    with Daemon(tmp_path) as daemon:
        write_gguf(daemon.models / "big.gguf", shards=3)
        eventually(lambda: state(daemon, "big") == "ready")
    daemon.models.rename(tmp_path / "ssd")
    with Daemon(tmp_path, ROCKLING_MODELS=tmp_path / "ssd") as daemon:
        assert list(daemon.listed()) == ["big"] and daemon.text("big")
        daemon.run("rm", "big")
        assert [path.name for path in (tmp_path / "ssd").iterdir()] == [MARKER]


def test_removing_a_model_spares_the_owners_other_files_of_that_name(daemon, tiny_file):
    daemon.add("m", tiny_file)
    (checkpoint := daemon.models / "m.safetensors").write_bytes(b"\2\0\0\0\0\0\0\0{}")
    (pickle := daemon.models / "m.bin").write_bytes(b"PK\3\4")
    eventually(lambda: state(daemon, "m-2") == "failing")
    daemon.run("rm", "m")
    assert checkpoint.exists() and pickle.exists()


def test_importing_a_damaged_model_again_replaces_it(daemon, tiny_file):
    daemon.add("m", tiny_file, top_k=3)
    [damaged] = daemon.models.rglob("*.gguf")
    damaged.write_bytes(tiny_file.read_bytes()[:-9000])
    eventually(lambda: state(daemon, "m") == "failing")
    assert "truncated" in daemon.refuses("use", "m")
    daemon.add("m", tiny_file)
    assert not damaged.exists() and daemon.get("/models/m")["settings"]["top_k"] == 3
