import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from appliance.core.units import MB
from tests.serving.test_priorities import npu_taken
from tests.support.daemon import error_of, eventually
from tests.support.npu import Board, stand_in, write_rkllm, write_tokenizer

OTHER_SOC = "E rkllm: target_platform does not match"
# Until SIGUSR1 no moment counts as quiet, so no worker is unloaded for a better engine.
NEVER_QUIET = """
import math, signal
from appliance.cli.main import main
from appliance.serving import preload
usual, preload._QUIET_SECONDS = preload._QUIET_SECONDS, math.inf
signal.signal(signal.SIGUSR1, lambda *_: setattr(preload, "_QUIET_SECONDS", usual))
main()
"""


@pytest.fixture
def board(tmp_path):
    with Board(tmp_path, "1.2.3") as board:
        yield board


def on_npu(board):
    return board.text("m", "say:NPU;") == "NPU"


def test_one_name_holds_both_files_and_auto_takes_the_better_engine(board, tiny_file):
    board.add("m", tiny_file)
    board.add_npu("m")
    assert sorted(file["format"] for file in board.get("/models/m")["files"]) == ["gguf", "rkllm"]
    assert on_npu(board)
    assert board.complete("m", logprobs=1).is_success
    assert board.loaded()["m"]["engine"] == "llamacpp"
    assert on_npu(board)
    board.set("m", engine="LlamaCpp")
    assert not on_npu(board)


def test_auto_falls_back_says_so_and_remembers_until_something_changes(board, tiny_file):
    on_cpu = board.text(board.add("m", tiny_file))
    board.add_npu("m", OTHER_SOC)
    assert board.text("m") == on_cpu
    board.restart()
    assert board.text("m") == on_cpu
    assert board.log.count("Loading m on rkllm") == 1
    assert board.listed()["m"]["engine"] == "llamacpp"
    notice = "It falls back to llamacpp. [rkllm] The file was built for another Rockchip chip."
    assert notice in board.run("show", "m") and notice in board.log

    board.set("m", engine="auto")
    assert board.text("m") == on_cpu
    board.place("1.3.0")
    assert board.text("m") == on_cpu
    assert board.log.count("Loading m on rkllm") == 3


def test_installing_the_runtime_brings_a_model_to_the_npu(tmp_path, tiny_file):
    with Board(tmp_path) as board:
        board.add("m", tiny_file)
        board.add_npu("m")
        assert "rockling engine install rkllm" in board.get("/models/m")["notes"][0]
        assert not on_npu(board)
        board.run("engine", "install", "RKLLM", "--from", stand_in("1.3.1"))
        assert on_npu(board)
        assert "rkllm 1.3.1" in board.run("engine", "list")
        board.set("m", rkllm_version="1.2.2", engine="rkllm")
        assert "install rkllm --version 1.2.2" in error_of(board.complete("m"), 503)["message"]


def test_when_all_fail_each_gives_its_reason_and_the_loop_is_shown(board, tiny_file, tmp_path):
    (tmp_path / "m.gguf").write_bytes(tiny_file.read_bytes().replace(b"attn_norm", b"attn_gone"))
    board.add("m", tmp_path / "m.gguf")
    board.add_npu("m", OTHER_SOC)
    for _ in range(3):
        message = error_of(board.complete("m"), 422)["message"]
        assert "[rkllm] The file was built" in message and "[llamacpp] llama.cpp" in message
    assert board.listed()["m"]["state"] == "failing"
    assert "failed 3 times in a row" in board.run("list")
    board.set("m", context=256)
    assert board.listed()["m"]["state"] == "ready"


def test_a_switch_waits_for_the_reply_under_way(board, endless_file):
    board.add_npu("m", habits={"limit": 4096})
    board.add("m", endless_file, context=200_000, engine="llamacpp")
    with board.endless("m") as stream:
        next(stream)
        board.set("m", engine="rkllm", context=None)
        assert board.loaded()["m"]["engine"] == "llamacpp"
        assert all("error" not in next(stream) for _ in range(5))
    eventually(lambda: not board.loaded())
    assert on_npu(board)


def second_choice(board):
    """Why "m" is on the CPU, in the same words from the list and from the doctor."""
    reason = board.listed()["m"]["fallback"]
    warned = [it["message"] for it in board.get("/doctor") if it["check"] == "engine"]
    assert [reason in message for message in warned] == ([True] if reason else [])
    return reason


def back_on_the_npu(board):
    only_there = [("rkllm", "ready")]
    eventually(lambda: [(it["engine"], it["state"]) for it in board.get("/loaded")] == only_there)
    return on_npu(board) and not second_choice(board)


@pytest.mark.parametrize("room_for_both", [True, False])
def test_one_killed_load_does_not_keep_a_model_off_the_npu(board, tiny_file, room_for_both):
    on_cpu = board.text(board.add("m", tiny_file))
    board.run("stop", "m")
    board.add_npu("m")
    if not room_for_both:
        board.configure(memory_limit_mb=int(board.get("/models/m")["memory"] * 1.5 / 1e6))
    with ThreadPoolExecutor() as pool, npu_taken(board):
        answer = pool.submit(board.text, "m", keep_alive="2h")
        psutil.Process(eventually(lambda: board.loaded().get("m", {}).get("pid"))).kill()
        assert answer.result() == on_cpu
        assert "was killed" in second_choice(board)
        assert board.text("m") == on_cpu
    assert back_on_the_npu(board)
    assert 7000 < board.loaded()["m"]["unloads_in"] <= 7200


def test_pinned_copies_that_share_the_second_choice_return_together(tmp_path, tiny_file):
    def engines():
        return [it["engine"] for it in board.get("/loaded") if it["state"] == "ready"]

    with Board(tmp_path, "1.2.3", command=[sys.executable, "-c", NEVER_QUIET]) as board:
        board.add("m", tiny_file)
        board.add_npu("m")
        board.run("cp", "m", "copy")
        board.configure(memory_limit_mb=int(board.get("/models/m")["memory"] * 1.5 / 1e6))
        with npu_taken(board):
            board.set("m", pinned=True)
            psutil.Process(eventually(lambda: board.loaded().get("m", {}).get("pid"))).kill()
            eventually(lambda: engines() == ["llamacpp"])
            board.set("copy", pinned=True)
            eventually(lambda: engines() == ["llamacpp"] * 2)
        board.process.send_signal(signal.SIGUSR1)
        eventually(lambda: engines() == ["rkllm"] * 2)
        assert board.worker("m") == board.worker("copy")


def test_a_lasting_fault_is_left_alone_until_the_owner_asks(board, tiny_file):
    on_cpu = board.text(board.add("m", tiny_file))
    board.add_npu("m", "E rkllm: failed to open rknpu module")
    eventually(lambda: board.log.count("It falls back to llamacpp") == 3)
    worker = board.worker("m")
    assert board.text("m") == on_cpu and "cannot be opened" in second_choice(board)
    assert board.log.count("Loading m on rkllm") == 3
    board.set("m", engine="auto")
    assert board.text("m") == on_cpu
    assert board.log.count("Loading m on rkllm") == 4 and board.worker("m") == worker


def test_a_dip_in_free_memory_does_not_keep_a_model_off_the_npu(board, tiny_file, tmp_path):
    def free(size):
        kilobytes = (size + 200 * MB) // 1024
        draft = tmp_path / "meminfo"
        draft.write_text(f"MemTotal: 8000000 kB\nMemAvailable: {kilobytes} kB\n")
        draft.replace(tmp_path / "root/proc/meminfo")

    on_cpu = board.text(board.add("m", tiny_file))
    board.run("stop", "m")
    cpu_needs = board.get("/models/m")["memory"]
    large = write_rkllm(tmp_path / "large/m.rkllm", size=80 * MB)
    board.add_files("m", [large, *write_tokenizer(large.parent)])
    free(cpu_needs + MB)
    assert board.text("m") == on_cpu
    assert "can be had" in second_choice(board) and "[rkllm] m needs" in board.run("list")
    free(4000 * MB)
    assert back_on_the_npu(board)
    assert board.log.count("Loading m on rkllm") == 1
