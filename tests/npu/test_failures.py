import fcntl
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from appliance.engines.rkllm.failures import explain
from appliance.engines.rkllm.npu_lock import device_state
from tests.support.daemon import error_of, eventually

NO_MEMORY = "E RKNN: failed to allocate handle, errno: {}\nE rkllm: failed to malloc npu memory"
LOWER = "The rkllm-runtime version is lower than the rkllm-toolkit version"


@pytest.fixture(scope="module")
def model(running_board):
    return running_board.add_npu("plain", context=16384)


@pytest.mark.parametrize(
    ("printed", "remedy"),
    [
        ("E RKNN: failed to open rknpu module, need to insmod rknpu driver!", "render and video"),
        ("E rkllm: Get device properties failed", "render and video"),
        ("E rkllm: Platform error, must be either RK3588 or RK3576", "Pull a GGUF"),
        ("E rkllm: The Target_platform does not match", "another Rockchip chip"),
        ("E RKNN: Invalid RKNN LLM model magic\nfailed to read", "toolkit too old"),
        ("E rkllm: The model version is too old", "toolkit too old"),
        ("E rkllm: runtime version is lower than the rkllm-toolkit version", "newer runtime"),
        ("E rkllm: Unsupported model architecture", "newer runtime"),
        (f"E rkllm: {LOWER}. Please update rkllm-runtime to 1.3.1", "rkllm --version 1.3.1`"),
        (f"E rkllm: {LOWER}. Please update rkllm-runtime to 1.4.0", "cannot use RKLLM 1.4.0"),
        ("I rkllm: rkllm-toolkit version: 1.3.1,\nload model file error!", "--version 1.3.1`"),
        ("I rkllm: rkllm-toolkit version: 1.2.3,\nload model file error!", "could not load"),
        ("E rkllm: invalid magic characters", "truncated or damaged"),
        (NO_MEMORY.format(12), "ran out of memory"),
        (NO_MEMORY.format(14), "IOMMU domain"),
        ("W rkllm: Your rknpu driver version is too low\n" + NO_MEMORY.format(14), "0.9.8"),
        (NO_MEMORY.format(24), "LimitNOFILE"),
        ("E rkllm: Failed to allocate buffer for kv cache", "context=N"),
        ("E rkllm: Mismatch between enabled CPUs mask and count", "cores are online"),
        ("E rkllm: {novel}", "said 'E rkllm: {novel}'"),
        ("", "gave no reason"),
    ],
)
def test_each_known_complaint_has_its_remedy(printed, remedy):
    assert remedy in explain(printed, "1.3.0", "load the model").message


@pytest.mark.parametrize(
    ("name", "complaint", "habits", "status", "message"),
    [
        ("other-soc", "E rkllm: target_platform does not match", {}, 422, "another Rockchip chip"),
        ("old-driver", NO_MEMORY.format(14), {"driver": 6, "stderr": 1}, 503, "rknpu 0.9.8"),
        ("false-success", NO_MEMORY.format(12), {"status": 0, "handle": 1}, 507, "out of memory"),
        ("no-handle", "I rkllm: all is well", {"status": 0}, 503, "gave no reason"),
        ("segfault", "I rkllm: loading", {"segfault": 1}, 500, "crashed (Segmentation fault)"),
    ],
)
def test_a_failed_load_is_a_sentence(board, name, complaint, habits, status, message):
    board.add_npu(name, complaint, habits=habits)
    assert message in error_of(board.complete(name), status)["message"]


def test_a_context_above_the_limit_is_retried_at_it_and_remembered(board):
    name = board.add_npu("short", habits={"limit": 512}, context=9000)
    assert board.reply(name, "say:Hi;") == "Hi"
    board.restart()
    assert board.reply(name, "say:Hi;") == "Hi"
    assert board.log.count("must be less than") == 1
    details = board.get(f"/models/{name}")
    assert details["context"] == details["context_limit"] == 512
    assert "508" in error_of(board.complete(name, "x" * 510), 400)["message"]


def test_a_crash_or_a_hang_costs_one_request(board, model):
    assert "crashed" in error_of(board.complete(model, "!crash"), 500)["message"]
    assert board.logs("GGML_ASSERT(n) failed")
    assert board.text(model, "say:Back;") == "Back"
    board.configure(stall_seconds=1)
    assert "was silent" in error_of(board.complete(model, "!hang"), 500)["message"]
    board.configure(stall_seconds=None)
    assert board.text(model, "say:Back;") == "Back"


def test_a_runtime_that_ignores_an_abort_is_replaced_for_the_next_request(board, model):
    with board.endless(model, "!freeze") as stream:
        next(stream)
    eventually(lambda: not board.get("/requests"))
    assert board.text(model, "say:Next;") == "Next"
    assert "did not stop when it was told to" in board.log


def test_a_model_is_refused_until_domains_are_free(board, model):
    with (board.home / "npu.lock").open("ab") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX, 12, 2)  # As six workers would. Only 14 and 15 adjoin.
        assert board.text(model, "say:Last;") == "Last"
        assert board.logs("loaded in domain 14")
        name = board.add_npu("eighth")
        assert "rockling stop NAME" in error_of(board.complete(name), 507)["message"]
        board.run("stop", model)
        assert eventually(lambda: board.complete(name).is_success, 30)


def test_models_take_turns_in_their_own_domains_and_waiting_is_not_freezing(
    board, model, monkeypatch
):
    def waits(name):
        return (pid := board.loaded().get(name, {}).get("pid")) and device_state(pid) == "waiting"

    def youngest_request():
        return min(it["seconds"] for it in board.get("/requests"))

    monkeypatch.setenv("ROCKLING_HOME", str(board.home))
    cold = board.add_npu("cold")
    slow = board.add_npu("slow", tokenizer=False, habits={"pace_us": 50_000})  # It cannot yield.
    assert board.text(model, "say:Warm;") == "Warm"
    with ThreadPoolExecutor() as pool:
        with board.endless(slow) as stream:
            next(stream)
            replies = [pool.submit(board.text, name, "say:Mine;") for name in (model, cold)]
            eventually(lambda: waits(model) and waits(cold))
            board.configure(stall_seconds=4)  # The one that works has to be heard within that too.
            until = youngest_request() + 6
            eventually(lambda: youngest_request() > until)
            board.configure(stall_seconds=None)
        assert [reply.result() for reply in replies] == ["Mine", "Mine"]
    assert re.findall(r"loaded in domain (\d+) on cpus 0xf0", board.log)[-3:] == ["1", "3", "5"]
    assert board.log.count("Loading cold") == 1
