"""Several models on one NPU, and other programs beside them."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from appliance.engines.rkllm.npu_lock import NpuLock
from tests.support.boards import DEBUGFS, RK3588, write_tree
from tests.support.daemon import error_of, eventually
from tests.support.npu import Board

FREED = "memory was freed during a run"
SLOW = {"pace_us": 20_000}


@pytest.fixture(scope="module")
def writer(running_board):
    return running_board.add_npu("writer", habits=SLOW, context=16384)


@pytest.fixture(scope="module")
def idler(running_board):
    return running_board.add_npu("idler")


def read(stream, events):
    for _ in range(events):
        next(stream)


@pytest.mark.parametrize("cause", ["stop", "keep_alive"])
def test_no_worker_exits_during_anothers_run(board, writer, idler, cause):
    board.text(writer), board.text(idler)
    leaving = board.worker(idler)
    with ThreadPoolExecutor() as pool, board.endless(writer) as stream:
        next(stream)
        if cause == "stop":
            pool.submit(board.admin.delete, f"/loaded/{idler}")
        else:
            board.set(idler, keep_alive="0")
        eventually(lambda: board.loaded().get(idler, {}).get("state") != "ready")
        read(stream, 60)
        stayed = leaving.is_running()
    eventually(lambda: idler not in board.loaded())
    board.set(idler, keep_alive=None)
    assert board.text(writer, "say:Fine;") == "Fine"
    assert stayed and not leaving.is_running() and not board.noted(FREED)


def test_a_reply_yields_for_an_eviction_or_a_failed_load_that_somebody_waits_for(
    board, writer, idler
):
    newcomer, broken = board.add_npu("newcomer"), board.add_npu("broken", "E rkllm: no")
    board.text(writer), board.text(idler)
    memory = sum(it["memory"] for it in board.loaded().values())
    with board.endless(writer) as stream:
        read(stream, 10)
        error_of(board.complete(broken), 503)
        board.configure(memory_limit_mb=memory // 10**6 + 10)
        assert board.text(newcomer, "say:Here;") == "Here"
        assert board.loaded().keys() == {writer, newcomer} and board.get("/requests")
    board.configure(memory_limit_mb=None)
    assert board.text(writer, "say:Fine;") == "Fine" and not board.noted(FREED)


def test_a_turn_waits_for_the_end_of_a_process_that_died_in_its_own(tmp_path, monkeypatch):
    """The kernel drops a dying process's locks first, and frees its memory afterwards."""
    monkeypatch.setenv("ROCKLING_HOME", str(tmp_path))
    dying = (
        "import os, time; from appliance.engines.rkllm.npu_lock import NpuLock\n"
        "with NpuLock().turn(): os.closerange(3, 99); os.write(1, b'.'); time.sleep(1); os._exit(0)"
    )
    process = subprocess.Popen([sys.executable, "-c", dying], stdout=subprocess.PIPE)
    with process, ThreadPoolExecutor() as reaper:
        assert process.stdout.read(1)
        reaper.submit(process.wait)
        with NpuLock().turn():
            assert not psutil.pid_exists(process.pid)


def test_an_old_driver_gets_one_model_at_a_time(tmp_path):
    board = Board(tmp_path, "1.3.1")
    write_tree(tmp_path / "root", RK3588 | {"sys/module/rknpu/version": "0.9.7"})
    with board:
        first, second = board.add_npu("first"), board.add_npu("second")
        for name in (first, second):
            assert board.text(name, "say:Hi;") == "Hi" and list(board.loaded()) == [name]
        board.set(second, pinned=True)
        message = error_of(board.complete(first), 507)["message"]
        assert "0.9.8" in message and "rockling set second pinned=false" in message
        [finding] = [it for it in board.get("/doctor") if it["check"] == "npu_version"]
        assert "one NPU model at a time" in finding["message"]


def test_models_can_be_put_in_the_domain_of_other_programs(board, idler, tiny_file):
    gguf = board.add("gguf", tiny_file)
    assert "iommu_domain" not in board.get(f"/models/{gguf}")["applicable_settings"]
    for name in ("zero", "nought"):
        board.text(board.add_npu(name, habits={"shares_domain": 1}, iommu_domain=0))
    board.text(idler)
    assert board.log.count("loaded in domain 0 ") == 2
    assert board.logs(f"{idler}: I stand-in: loaded in domain 2 ")


def test_load_that_is_not_ours_is_noticed(tmp_path):
    def finding():
        return next(it for it in board.get("/doctor") if it["check"] == "npu_shared")

    def load(share):
        write_tree(tmp_path / "root", {f"{DEBUGFS}/load": f"NPU load:  Core0: {share}%,"})

    board = Board(tmp_path, "1.3.1")
    write_tree(tmp_path / "root", RK3588)
    load(0)
    with board:
        with board.endless(board.add_npu("m", habits=SLOW)) as stream:
            load(40)
            next(stream)
            eventually(lambda: board.get("/requests")[0]["seconds"] > 6)
            assert finding()["level"] == "ok"
        eventually(lambda: finding()["level"] == "warning")
        assert "Frigate" in finding()["message"] and "iommu_domain=0" in finding()["remedy"]
        assert board.log.count("Another program") == 1
