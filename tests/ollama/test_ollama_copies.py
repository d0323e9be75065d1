"""Copying a model on a disk that has no hard links, and on one that fills up half-way."""

import sys

import pytest

from tests.support.daemon import Daemon
from tests.support.ollama_wire import client_of, refusal_of
from tests.support.tiny_models import write_lora

# The daemon on a disk like a FAT stick, with no room for a second file named "last-straw".
ON_A_POOR_DISK = """
import errno, os, runpy, shutil

def link(source, target):
    raise OSError(errno.EPERM, "Operation not permitted")

def copyfile(source, target, copy=shutil.copyfile):
    copy(source, target)
    if "last-straw" in os.path.basename(source):
        raise OSError(errno.ENOSPC, "No space left on device")

os.link, shutil.copyfile = link, copyfile
runpy.run_module("appliance", run_name="__main__")
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("copies"), [sys.executable, "-c", ON_A_POOR_DISK]) as poor:
        yield poor


def files_of(daemon):
    return sorted(path for path in daemon.models.rglob("*") if path.is_file())


def test_without_hard_links_the_bytes_are_copied(daemon, tiny_file):
    daemon.add("first", tiny_file)
    client_of(daemon, owner=True).copy("first", "second")
    first, second = (
        daemon.models / daemon.get(f"/models/{name}")["files"][0]["path"]
        for name in ("first", "second")
    )
    assert not second.samefile(first) and second.read_bytes() == first.read_bytes()
    assert daemon.text("second") == daemon.text("first")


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
