"""Copying a model where hard links are lacking or forbidden, and on a disk that fills up."""

import hashlib
import sys

import pytest

from tests.support.daemon import Daemon
from tests.support.ollama_store import LIBRARY, store_model
from tests.support.ollama_wire import client_of, refusal_of
from tests.support.tiny_models import write_gguf, write_lora

# The daemon on a disk like a FAT stick, with no room for a second file named "last-straw".
# Only a model.gguf can be linked, and as with fs.protected_hardlinks, only if it may be written.
ON_A_POOR_DISK = """
import errno, os, runpy, shutil, sys

def link(source, target):
    if source.name != "model.gguf" or not source.stat().st_mode & 0o200:
        raise OSError(errno.EPERM, "Operation not permitted")
    real_link(source, target)

def copyfile(source, target, copy=shutil.copyfile):
    copy(source, target)
    if "last-straw" in os.path.basename(source):
        raise OSError(errno.ENOSPC, "No space left on device")

if "serve" in sys.argv:
    real_link, os.link, shutil.copyfile = os.link, link, copyfile
runpy.run_module("appliance", run_name="__main__")
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("copies"), [sys.executable, "-c", ON_A_POOR_DISK]) as poor:
        yield poor


def files_of(daemon):
    return sorted(path for path in daemon.models.rglob("*") if path.is_file())


def weights_of(daemon, name):
    return daemon.models / daemon.get(f"/models/{name}")["files"][0]["path"]


def test_without_hard_links_the_bytes_are_copied(daemon, tiny_file):
    daemon.add("first", tiny_file)
    client_of(daemon, owner=True).copy("first", "second")
    first, second = weights_of(daemon, "first"), weights_of(daemon, "second")
    assert not second.samefile(first) and second.read_bytes() == first.read_bytes()
    assert daemon.text("second") == daemon.text("first")


def test_a_file_of_ollamas_is_copied_once_and_then_shared(daemon, tmp_path):
    weights, store = write_gguf(tmp_path / "m.gguf", seed=3)[0].read_bytes(), tmp_path / "models"
    for name in ("herb", "sage"):
        blob = store_model(store, f"{LIBRARY}/{name}/latest", model=weights)["model"]
    blob.chmod(0o444)
    before, owner = blob.stat(), client_of(daemon, owner=True)
    daemon.run("import", store)
    assert weights_of(daemon, "herb").samefile(blob)
    said, worker = daemon.text("herb"), daemon.worker("herb")

    owner.copy("sage", "basil")
    for name in ("herb", "sage", "basil"):
        assert weights_of(daemon, name).stat().st_nlink == 3
        assert (daemon.text(name), daemon.worker(name)) == (said, worker)
    owner.delete("herb")
    owner.delete("sage")
    assert weights_of(daemon, "basil").read_bytes() == blob.read_bytes() == weights
    assert (blob.stat().st_mode, blob.stat().st_mtime_ns) == (before.st_mode, before.st_mtime_ns)

    (basil := weights_of(daemon, "basil")).chmod(0o444)
    owner.create("mint", files={"m.gguf": f"sha256:{hashlib.sha256(weights).hexdigest()}"})
    assert weights_of(daemon, "mint").samefile(basil)
    owner.delete("mint")
    assert basil.read_bytes() == weights


def test_a_file_without_a_digest_may_be_the_owners_and_stays(daemon, tmp_path):
    daemon.add("mine", write_gguf(tmp_path / "model.gguf", seed=4)[0])
    (mine := weights_of(daemon, "mine")).chmod(0o444)
    inode = mine.stat().st_ino
    client_of(daemon, owner=True).copy("mine", "yours")
    assert mine.stat().st_ino == inode != weights_of(daemon, "yours").stat().st_ino


def test_a_copy_that_fails_half_way_leaves_nothing(daemon, tiny_file, tmp_path):
    daemon.add("heavy", tiny_file)
    adapter = write_lora(tmp_path / "last-straw.gguf", seed=1)
    files = [{"name": adapter.name, "size": adapter.stat().st_size}]
    announced = daemon.admin.post("/adapters", json={"model": "heavy", "files": files}).json()
    daemon.admin.put(f"/downloads/{announced['id']}/content", content=adapter.read_bytes())
    assert daemon.ended(announced["id"])["state"] == "done"
    before = files_of(daemon)

    body = {"source": "heavy", "destination": "twin"}
    assert "disk is full" in refusal_of(daemon.admin.post(f"{daemon.url}/api/copy", json=body), 507)
    assert "twin" not in daemon.listed() and files_of(daemon) == before
    assert daemon.text("heavy+last-straw")
