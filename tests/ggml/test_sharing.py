"""A back end beside RKLLM and other programs, on Rockchip's kernel."""

import time

import pytest

from appliance.engines.rkllm.npu_lock import device_state
from tests.ggml import blas
from tests.support.boards import DEBUGFS, RK3588, write_tree
from tests.support.daemon import eventually
from tests.support.npu import Board

LOAD = f"{DEBUGFS}/load"
OLD_AND_IDLE = {"sys/module/rknpu/version": "0.9.7", LOAD: "NPU load:  Core0: 0%,"}


@pytest.fixture(scope="module")
def board(tmp_path_factory, endless_file):
    folder = tmp_path_factory.mktemp("sharing")
    board = Board(folder, "1.3.1")
    board.root = write_tree(folder / "root", RK3588 | OLD_AND_IDLE)
    with board:
        board.add("gguf", endless_file, backend=blas.place(board), context=100_000, threads=1)
        yield board


def test_an_old_driver_gets_a_back_end_and_rkllm_in_turns(board, tiny_file):
    on_cpu, on_rkllm = board.add("cpu", tiny_file), board.add_npu("npu")
    board.text(on_cpu)
    for name, engine in ((on_rkllm, "rkllm"), ("gguf", "ggml"), (on_rkllm, "rkllm")):
        board.text(name)
        assert {it["engine"] for it in board.loaded().values()} == {"llamacpp", engine}
    board.admin.delete(f"/models/{on_rkllm}").raise_for_status()


def test_only_load_outside_its_turns_is_foreign_and_only_while_it_is_used(board, monkeypatch):
    def levels():
        return [it["level"] for it in board.get("/doctor") if it["check"] == "npu_shared"]

    def is_halted_in_a_turn():
        worker.resume()
        time.sleep(0.01)
        worker.suspend()
        eventually(lambda: worker.status() == "stopped")
        return device_state(worker.pid) == "working"

    monkeypatch.setenv("ROCKLING_HOME", str(board.home))
    with board.endless("gguf") as stream:
        next(stream)
        worker = board.worker("gguf")
        eventually(is_halted_in_a_turn)
    write_tree(board.root, {LOAD: RK3588[LOAD]})
    eventually(lambda: not board.get("/requests"))
    time.sleep(6)  # Long enough for two sightings.
    in_its_turn = levels()
    worker.resume()
    assert in_its_turn == ["ok"]
    eventually(lambda: levels() == ["warning"])
    board.set("gguf", engine="llamacpp")
    assert levels() == []
