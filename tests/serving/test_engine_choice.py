import sys
from pathlib import Path

import pytest

from tests.support.daemon import Daemon, error_of, eventually

NPU_FILE = bytes.fromhex("daeeb33603000000") + bytes(2_000_000)


@pytest.fixture
def daemon(tmp_path):
    command = [sys.executable, "-m", "tests.support.two_engines"]
    with Daemon(tmp_path, command, PYTHONPATH=Path(__file__).parents[2]) as daemon:
        yield daemon


def add_npu_file(daemon, tmp_path, ending=b""):
    (tmp_path / "m.rkllm").write_bytes(NPU_FILE + ending)
    daemon.add("m", tmp_path / "m.rkllm")


def test_one_name_holds_both_files_and_auto_takes_the_better_engine(daemon, tmp_path, tiny_file):
    on_cpu = daemon.text(daemon.add("m", tiny_file))
    add_npu_file(daemon, tmp_path)
    assert sorted(file["format"] for file in daemon.get("/models/m")["files"]) == ["gguf", "rkllm"]
    assert daemon.text("m") == "!!!"
    daemon.set("m", engine="LlamaCpp")
    assert daemon.text("m") == on_cpu


def test_auto_falls_back_and_remembers_across_a_restart(daemon, tmp_path, tiny_file):
    on_cpu = daemon.text(daemon.add("m", tiny_file))
    add_npu_file(daemon, tmp_path, b"broken")
    assert daemon.text("m") == on_cpu
    daemon.restart()
    assert daemon.text("m") == on_cpu
    assert daemon.log.count("Loading m on stand-in") == 1
    assert daemon.listed()["m"]["engine"] == "llamacpp"
    daemon.set("m", engine="auto")
    assert daemon.text("m") == on_cpu
    assert daemon.log.count("Loading m on stand-in") == 2


def test_when_all_fail_each_gives_its_reason_and_the_loop_is_shown(daemon, tmp_path, tiny_file):
    daemon.add("m", tiny_file, kv_type="q4_0", flash_attention="off")
    add_npu_file(daemon, tmp_path, b"broken")
    for _ in range(3):
        message = error_of(daemon.complete("m"), 422)["message"]
        assert "[stand-in] The stand-in dislikes" in message and "[llamacpp] llama.cpp" in message
    assert daemon.listed()["m"]["state"] == "failing"
    assert "failed 3 times in a row" in daemon.run("list")
    daemon.set("m", kv_type=None)
    assert daemon.text("m")


def test_a_switch_waits_for_the_reply_under_way(daemon, tmp_path, endless_file):
    add_npu_file(daemon, tmp_path)
    daemon.add("m", endless_file, context=200_000, engine="llamacpp")
    with daemon.endless("m") as stream:
        next(stream)
        daemon.set("m", engine="stand-in")
        assert daemon.loaded()["m"]["engine"] == "llamacpp"
        assert all("error" not in next(stream) for _ in range(5))
    eventually(lambda: not daemon.loaded())
    assert daemon.text("m") == "!!!"
