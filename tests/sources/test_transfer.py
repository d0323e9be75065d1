import asyncio
import errno
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from appliance.core.errors import DiskFullError, InvalidRequestError, SourceError
from appliance.models.sources.client import make_client
from appliance.models.sources.transfer import fetch
from tests.sources.pulling import HASTY, NPU_BOARD, WEIGHTS, contents, download, offer_for
from tests.support.loopback_hub import Corrupt, Cut, Hold, IgnoreRange, NoLength, Status, Throttle

WHOLE = {"m.gguf": WEIGHTS}


@pytest.fixture
def file(hub):
    hub.add_repository("acme/m", WHOLE)
    return offer_for("acme/m").files[0]


@pytest.fixture
def undigested(hub):
    return offer_for(hub.add_file("m.gguf", WEIGHTS)).files[0]


def ranges(hub):
    return [request.headers.get("range") for request in hub.requests_for("m.gguf")]


def give_up_at(offset, hub, file, folder):
    hub.fail("m.gguf", Cut(offset), Status(404))
    with pytest.raises(SourceError, match="does not have"):
        download(file, folder)


@pytest.mark.parametrize("source", ["file", "undigested"])
@pytest.mark.parametrize(
    "faults",
    [
        [],
        [Throttle(10_000_000)],
        [Cut(0), Cut(299_999)],
        [(NoLength(), Cut(1000))],
        [Cut(1000), IgnoreRange()],
        [Cut(1000), Status(416)],
        [Cut(1000), Status(206, {"Content-Range": "bytes 5-9/300000"}, b"wrong")],
        [Status(429, {"Retry-After": "0"}), Status(500), Status(503)],
        [Status(429, {"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"})],
    ],
)
def test_passing_faults_end_in_the_whole_file(request, hub, tmp_path, source, faults):
    file, held = request.getfixturevalue(source), []
    hub.fail("m.gguf", *faults)
    download(file, tmp_path, held.append)
    assert contents(tmp_path) == WHOLE
    assert held[-1] == max(held) == len(WEIGHTS)


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ([Status(503)] * 4, r"fault of its own \(503\)"),
        ([Status(429, {"Retry-After": "7200"})], "Try again in 2 h"),
        ([Status(429, {"RateLimit": '"api";r=0;t=600'})], "Try again in 10 min"),
        ([Status(403)], "refused to send m.gguf"),
        ([Status(200, body=b"<html>Sign in</html>")], "sign-in page"),
        ([Status(200, {"Content-Encoding": "gzip"})], "compressing"),
        ([Status(302, {"Location": "m.gguf"})] * 10, "in circles"),
        ([Status(302, {"Location": "file:///m.gguf"})], "broken or not secure"),
        ([(IgnoreRange(), Cut(1000))] * 5, "was cut"),
        ([Corrupt(), Corrupt()], "wrong checksum"),
    ],
)
def test_lasting_faults_end_in_a_clear_error_and_no_file(hub, file, tmp_path, faults, message):
    hub.fail("m.gguf", *faults)
    with pytest.raises(SourceError, match=message):
        download(file, tmp_path)
    assert "m.gguf" not in contents(tmp_path)


def test_progress_earns_fresh_retries(hub, file, tmp_path):
    hub.fail("m.gguf", *[Cut(1000 * step) for step in range(1, 10)])
    assert len(download(file, tmp_path)) == 9
    assert ranges(hub) == [None, *[f"bytes={1000 * step}-" for step in range(1, 10)]]


def test_a_stall_is_retried(hub, file, tmp_path):
    hub.fail("m.gguf", Hold(1000))
    retries = download(file, tmp_path, policy=replace(HASTY, stall=0.5, delays=(0,) * 20))
    assert "stopped sending" in retries[0]
    assert contents(tmp_path) == WHOLE


def test_a_range_follows_a_redirect(hub, elsewhere, file, tmp_path):
    hub.storage = elsewhere
    elsewhere.fail("m.gguf", Cut(1000))
    download(file, tmp_path)
    assert ranges(elsewhere) == [None, "bytes=1000-"]


@pytest.mark.parametrize("stale", [b"x" * 1000, b"x" * len(WEIGHTS), WEIGHTS + b"x"], ids=len)
def test_a_stale_part_is_replaced(file, tmp_path, stale):
    (tmp_path / "m.gguf.part").write_bytes(stale)
    download(file, tmp_path)
    assert contents(tmp_path) == WHOLE


@pytest.mark.parametrize("name", ["m.gguf", "m.gguf.part"])
def test_a_finished_file_needs_no_request(hub, file, tmp_path, name):
    (tmp_path / name).write_bytes(WEIGHTS)
    download(file, tmp_path)
    assert (contents(tmp_path), ranges(hub)) == (WHOLE, [])


def test_a_small_file_is_checked_by_its_git_digest(hub, tmp_path):
    hub.add_repository("acme/n", {"m.rkllm": b"npu", "tokenizer.json": b"{}"})
    hub.fail("tokenizer.json", Corrupt())
    retries = download(offer_for("acme/n", NPU_BOARD).files[1], tmp_path)
    assert "wrong checksum" in retries[0]
    assert contents(tmp_path) == {"tokenizer.json": b"{}"}


def test_without_a_digest_an_unchanged_file_is_continued(hub, undigested, tmp_path):
    give_up_at(1000, hub, undigested, tmp_path)
    download(undigested, tmp_path)
    assert (contents(tmp_path), ranges(hub)[-1]) == (WHOLE, "bytes=1000-")


def test_without_a_digest_two_versions_are_never_joined(hub, undigested, tmp_path):
    give_up_at(1000, hub, undigested, tmp_path)
    download(offer_for(hub.add_file("m.gguf", WEIGHTS[::-1])).files[0], tmp_path)
    assert contents(tmp_path) == {"m.gguf": WEIGHTS[::-1]}


def test_an_endless_body_is_stopped(hub, file, tmp_path):
    hub.fail("m.gguf", NoLength())
    with pytest.raises(SourceError, match="not of the size"):
        download(replace(file, size=1000), tmp_path)
    assert contents(tmp_path) == {}


def test_a_cancel_keeps_the_part(hub, file, tmp_path):
    async def cancel_midway():
        async with make_client() as client:
            task = asyncio.current_task()
            await fetch(client, file, tmp_path, lambda held: held == 1000 and task.cancel(), print)

    hub.fail("m.gguf", Hold(1000))
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel_midway())
    download(file, tmp_path)
    assert (contents(tmp_path), ranges(hub)) == (WHOLE, [None, "bytes=1000-"])


DOWNLOADER = """
import pathlib, sys, msgspec
from appliance.models.sources.file_list import RemoteFile
from tests.sources.pulling import download
download(msgspec.json.decode(sys.argv[1], type=RemoteFile), pathlib.Path(sys.argv[2]), print)
"""


def test_a_killed_download_continues(hub, file, tmp_path):
    hub.fail("m.gguf", Hold(100_000))
    command = [sys.executable, "-uc", DOWNLOADER, msgspec.json.encode(file), tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as child:
        assert b"100000\n" in child.stdout
        child.kill()
    download(file, tmp_path)
    assert (contents(tmp_path), ranges(hub)) == (WHOLE, [None, "bytes=100000-"])


def test_a_full_disk_ends_at_once_and_keeps_the_part(hub, file, tmp_path, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_disk(held):
        if held == 1000:
            patch.setattr(Path, "open", no_space)

    hub.fail("m.gguf", Cut(1000))
    with monkeypatch.context() as patch, pytest.raises(DiskFullError):
        download(file, tmp_path, fill_disk)
    assert contents(tmp_path) == {"m.gguf.part": WEIGHTS[:1000]}
    assert len(ranges(hub)) == 2


def test_a_stored_hostile_name_cannot_leave_the_folder(file, tmp_path):
    with pytest.raises(InvalidRequestError, match="slash"):
        download(replace(file, name="../m.gguf"), tmp_path / "models")
    assert contents(tmp_path) == {}


def test_memory_does_not_grow_with_the_file(hub, tmp_path):
    file = offer_for(hub.add_file("m.gguf", bytes(40_000_000))).files[0]
    tracemalloc.start()
    try:
        download(file, tmp_path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8_000_000
