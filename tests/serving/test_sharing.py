"""Several models on one worker, and one model on several."""

import os

import pytest

from tests.serving.test_residency import room_for
from tests.support.daemon import error_of, eventually
from tests.support.npu import Board, write_rkllm, write_tokenizer
from tests.support.tiny_models import write_embedder, write_gguf


def prompt_tokens(daemon, model):
    messages = [{"role": "user", "content": "Hi"}]
    reply = daemon.openai.chat.completions.create(model=model, messages=messages, max_tokens=1)
    return reply.usage.prompt_tokens


def test_a_copy_has_its_own_personality_and_the_originals_worker(daemon, tiny_file):
    daemon.add("a", tiny_file)
    room_for(daemon, 1)
    assert "Made pirate" in daemon.run("cp", "A", " Pirate")
    daemon.run("set", "pirate", "system=Speak like a pirate.", "temperature=1.2")
    plain, pirate = prompt_tokens(daemon, "a"), prompt_tokens(daemon, "pirate")
    assert pirate > plain == prompt_tokens(daemon, "a")
    assert daemon.worker("a") == daemon.worker("pirate")
    assert daemon.log.count("Loading ") == 1
    assert daemon.loaded()["pirate"]["shared_with"] == ["a"]
    assert "One worker answers for a and pirate" in daemon.run("ps")
    assert {it["name"] for it in daemon.http.get("/api/ps").json()["models"]} == {
        "a:latest",
        "pirate:latest",
    }

    daemon.restart()
    eventually(lambda: [it["state"] for it in daemon.loaded().values()] == ["ready"] * 2)
    assert daemon.log.count("Loading ") == 2
    worker = daemon.worker("a")
    daemon.run("stop", "pirate")
    assert list(daemon.loaded()) == ["a"] and daemon.worker("a") == worker
    daemon.run("rm", "a")
    assert prompt_tokens(daemon, "pirate") == pirate


def test_a_copy_that_loads_differently_gets_a_worker_of_its_own(daemon, tiny_file):
    daemon.text(daemon.add("a", tiny_file))
    for name in ("b", "c"):
        daemon.run("cp", "a", name)
        daemon.set(name, context=256)
        daemon.text(name)
    daemon.set("c", precision="int4")  # Which llama.cpp does not heed.
    daemon.text("c")
    assert daemon.worker("a") != daemon.worker("b") == daemon.worker("c")
    assert daemon.log.count("Loading ") == 2


def test_different_files_of_one_size_and_time_share_nothing(daemon, tmp_path):
    for seed, name in enumerate("ab"):
        file = write_gguf(tmp_path / f"{name}.gguf", seed=seed)[0]
        os.utime(file, (10**9, 10**9))
        file.rename(daemon.models / file.name)
    eventually(lambda: set(daemon.listed()) == {"a", "b"})
    assert daemon.text("a") != daemon.text("b")


def test_cp_refuses_a_taken_name_and_a_missing_model(daemon, tiny_file):
    daemon.add("a", tiny_file), daemon.add("b", tiny_file)
    assert "another model" in daemon.refuses("cp", "a", "b")
    assert "no model 'c'" in daemon.refuses("cp", "c", "d")
    assert "a itself" in daemon.refuses("cp", "a", "A:latest")


def test_set_on_an_alias_says_which_model_it_changed(daemon, tiny_file):
    daemon.run("alias", "add", "gpt-4o", daemon.add("a", tiny_file))
    for name in ("gpt-4o", "default"):
        assert f"{name} stands for a, so a has" in daemon.run("set", name, "system=Be brief.")
    assert "stands for" not in daemon.run("set", "A:latest", "system=")


def test_a_model_shows_only_the_settings_that_apply(daemon, tiny_file, tmp_path):
    daemon.add("chat", tiny_file), daemon.add("embedder", write_embedder(tmp_path / "e.gguf"))

    def shown(model):
        return {line.split()[0] for line in daemon.run("set", model).splitlines() if line.strip()}

    assert {"temperature", "kv_type", "pinned"} <= shown("chat")
    assert not {"precision", "rkllm_version"} & shown("chat")
    assert {"context", "pinned"} <= shown("embedder")
    assert not {"temperature", "system", "drafting"} & shown("embedder")
    assert "`top_k` has no effect on embedder" in daemon.run("set", "embedder", "top_k=5")
    assert "top_k" in shown("embedder")


@pytest.fixture
def board(tmp_path, tiny_file):
    with Board(tmp_path, "1.3.0") as board:
        board.add("m", tiny_file)
        board.add_npu("m", pinned=True)
        assert board.text("m", "say:NPU;") == "NPU"
        yield board


def npu_pid(board):
    [pid] = [it["pid"] for it in board.get("/loaded") if it["engine"] == "rkllm" and it["pinned"]]
    return pid


def test_a_request_for_another_engine_leaves_a_pinned_worker_alone(board):
    pid, loads = npu_pid(board), board.log.count("Loading m")
    for _ in range(3):
        assert board.complete("m", logprobs=1).is_success
        assert board.text("m", "say:NPU;") == "NPU"
    assert (npu_pid(board), board.log.count("Loading m")) == (pid, loads + 1)
    assert board.listed()["m"]["engine"] == "rkllm"
    assert len(board.http.get("/api/ps").json()["models"]) == 1


def test_if_both_do_not_fit_that_request_is_refused(board):
    pid = npu_pid(board)
    board.configure(memory_limit_mb=int(board.get("/models/m")["memory"] * 1.5 / 1e6))
    message = error_of(board.complete("m", logprobs=1), 507)["message"]
    assert "needs logprobs" in message and "beside the pinned m" in message
    assert npu_pid(board) == pid
    assert board.listed()["m"]["state"] == "loaded"


def test_a_copy_of_a_file_that_was_put_in_the_folder_takes_its_tokenizer_along(board):
    write_tokenizer(board.models / "own")
    write_rkllm(board.models / "own/own.rkllm")
    eventually(lambda: "own" in board.listed())
    board.run("cp", "own", "twin")
    assert board.text("own", "say:A;") == board.text("twin", "say:A;") == "A"
    assert board.worker("own") == board.worker("twin")
    board.run("rm", "own")
    assert (
        board.http.post("/tokenize", json={"model": "twin", "content": "ab"}).json()["count"] == 2
    )
