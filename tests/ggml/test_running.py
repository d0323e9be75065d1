"""Models on a real back end, whose every product a witness writes down."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from appliance.core.units import MB
from tests.ggml import blas
from tests.serving.test_priorities import npu_taken
from tests.support.daemon import error_of, eventually
from tests.support.npu import Board
from tests.support.tiny_models import write_embedder, write_gguf

PROMPT = "0123456789" * 110


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Board(tmp_path_factory.mktemp("running")) as board:
        blas.place(board, "SOUND")
        yield board


@pytest.fixture
def board(running):
    blas.batches(running)
    yield running
    for name in running.listed():
        running.admin.delete(f"/models/{name}").raise_for_status()
    eventually(lambda: not running.loaded())


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("model") / "m.gguf", context=2048)[0]


def answered_on(board):
    return board.get("/activity")[0]["engine"]


def waits_for_a_lock(pid):
    return re.search(rf"-> POSIX +ADVISORY +WRITE {pid} ", Path("/proc/locks").read_text())


def notices(board):
    return [it["message"] for it in board.get("/doctor") if it["check"] == "engine"]


@pytest.mark.parametrize("architecture", ["llama", "lfm2"])
def test_it_reads_a_prompt_in_full_batches_and_says_what_the_cpu_says(
    board, tmp_path, architecture
):
    board.add("m", write_gguf(tmp_path / "m.gguf", architecture, context=2048)[0], threads=1)
    on_cpu = board.text("m", PROMPT)
    assert answered_on(board) == "llamacpp" and not notices(board)
    board.set("m", backend="blas")
    assert board.text("m", PROMPT) == on_cpu
    assert answered_on(board) == "ggml"
    assert blas.batches(board) == {512, (len(PROMPT) - 1) % 512}  # The last token is read alone.


def test_quantised_weights_reach_it_since_they_are_not_repacked(board, file):
    board.send("/imports", [file], name="m", quant="q4_0")
    assert board.listed()["m"]["quant"].lower() == "q4_0"
    board.set("m", backend="blas", threads=1)
    board.text("m", PROMPT)
    assert 512 in blas.batches(board)


def test_it_makes_the_embeddings_that_the_cpu_makes(board, tmp_path):
    def vector():
        body = {"model": "e", "input": "the kitchen lamp " * 20}
        return board.http.post("/v1/embeddings", json=body).json()["data"][0]["embedding"]

    board.add("e", write_embedder(tmp_path / "e.gguf"), threads=1)
    on_cpu = vector()
    board.set("e", backend="blas")
    assert np.dot(vector(), on_cpu) == pytest.approx(1, abs=1e-3)
    assert 62 in blas.batches(board)


def test_its_copy_of_the_weights_is_bounded_budgeted_and_made_at_load(board, file):
    def memory(**settings):
        board.set("m", **settings)
        return board.get("/models/m")["memory"]

    board.add("m", file, threads=1)
    on_cpu, streamed = memory(), memory(backend="blas")
    assert streamed > on_cpu
    expected = board.text("m")
    assert board.noted("keeping 1 MiB") and not blas.batches(board)
    assert memory(backend_memory_mb=5000) == streamed + MB  # No more than the weights come to.
    assert board.text("m") == expected
    assert blas.batches(board) == {512}


def test_a_model_that_fits_only_without_it_runs_on_the_cpu(board, endless_file):
    board.add("m", endless_file, context=100_000, threads=1)
    board.configure(memory_limit_mb=board.get("/models/m")["memory"] // MB + 2)
    board.set("m", backend="blas")
    response = board.complete("m")
    found = notices(board)
    board.configure(memory_limit_mb=None)
    assert response.is_success and answered_on(board) == "llamacpp"
    assert "memory" in found[0]


def test_it_waits_for_the_npu_to_load_and_to_compute(board, file):
    board.add("m", file, backend="blas", threads=1)
    with ThreadPoolExecutor() as pool:
        for prompt in PROMPT, PROMPT[::-1]:
            with npu_taken(board):
                reply = pool.submit(board.text, "m", prompt)
                pid = eventually(lambda: board.loaded().get("m", {}).get("pid"))
                eventually(lambda pid=pid: waits_for_a_lock(pid))
                assert not blas.batches(board) and not reply.done()
            reply.result()
            assert 512 in blas.batches(board)


def test_it_saves_its_prompts_without_the_npu_and_waits_for_it_only_to_end(board, file):
    board.admin.delete("/cache").raise_for_status()
    board.text(board.add("m", file, backend="blas", threads=1), PROMPT)
    worker = board.worker("m")
    with ThreadPoolExecutor() as pool, npu_taken(board):
        pool.submit(board.admin.delete, "/loaded/m")
        eventually(lambda: list(board.home.glob("cache/states/*/*.state")))
        assert worker.is_running()
    assert not worker.is_running()


def test_a_wrong_name_falls_back_and_a_held_model_is_refused(board, file):
    board.text(board.add("m", file, backend="rocket", threads=1))
    assert "There is no back end rocket. Choose from blas" in notices(board)[0]
    board.set("m", engine="ggml")
    assert "Choose from blas" in error_of(board.complete("m"), 503)["message"]
    response = board.admin.patch("/models/m", json={"settings": {"backend": "../blas"}})
    assert response.status_code == 400


FAULTS = {
    "OLD_ABI": "incompatible API version",
    "CRASHES": "crashed",
    "WRONG": "computes wrong results",
    "IDLE": "takes no work",
    "NO_DEVICE": "cannot reach the NPU",
}


@pytest.mark.parametrize("habit", FAULTS)
def test_a_faulty_one_costs_no_request_and_the_doctor_says_why(board, file, habit):
    name = blas.place(board, habit, "faulty")
    board.text(board.add("m", file, backend=name, threads=1), PROMPT)
    assert answered_on(board) == "llamacpp"
    (notice,) = notices(board)
    assert "It falls back to llamacpp. [ggml]" in notice and FAULTS[habit] in notice


def test_one_that_crashes_in_prompts_is_given_up_until_it_is_replaced(board, file):
    board.add("m", file, backend=blas.place(board, "CRASHES_IN_A_PROMPT", "faulty"), threads=1)
    assert [board.complete("m", PROMPT).is_success for _ in range(4)] == [False] * 3 + [True]
    assert answered_on(board) == "llamacpp" and "crashed" in notices(board)[0]
    blas.place(board, "SOUND", "faulty")
    eventually(lambda: board.loaded()["m"]["engine"] == "ggml" and not notices(board))
