"""What goes first on a real daemon, across CPU workers and on the NPU."""

import fcntl
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from appliance.engines.rkllm.transcript import Transcript
from appliance.engines.vocabulary import HfVocabulary
from tests.support import uploads
from tests.support.daemon import error_of, eventually
from tests.support.npu import Board, write_tokenizer
from tests.support.tiny_models import write_embedder

SYSTEM = "You run the house. " * 200
SLOW_START = [sys.executable, "-m", "tests.support.slow_start"]
SLOW = {"pace_us": 10_000}


@pytest.fixture(scope="module")
def running_board(tmp_path_factory, endless_file):
    with Board(tmp_path_factory.mktemp("turns"), "1.2.3", "1.3.0") as board:
        for priority in ("high", "low"):
            board.add(priority, endless_file, context=200_000, threads=1, priority=priority)
        for name, version in (("npu", "1.3.0"), ("old", "1.2.3")):
            board.add_npu(name, habits=SLOW, context=16384, rkllm_version=version, temperature=0)
        yield board


@pytest.fixture
def board(running_board):
    yield running_board
    running_board.configure(stall_seconds=None, memory_limit_mb=None)
    eventually(lambda: not running_board.get("/requests"))


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as pool:
        yield pool


def under_way(board, model):
    return [request for request in board.get("/requests") if request["model"] == model]


def send(board, pool, model, ask):
    """Returns once the worker has accepted the request."""
    before = len(under_way(board, model))
    response = pool.submit(ask)
    eventually(lambda: sum(it["prompt_tokens"] > 0 for it in under_way(board, model)) > before)
    return response


def ended_in_order(board, responses):
    wanted = [response.raise_for_status().headers["x-request-id"] for response in responses]

    def ended():
        return [row["id"] for row in reversed(board.get("/activity")) if row["id"] in wanted]

    eventually(lambda: len(ended()) == len(wanted))
    return ended() == wanted


def rests(board, model, stream):
    """Whether the model's worker stays idle while `stream` goes on."""
    worker = board.worker(model)
    before = sum(worker.cpu_times()[:2]), under_way(board, model)[0]["completion_tokens"]
    read(stream, 100)
    after = sum(worker.cpu_times()[:2]), under_way(board, model)[0]["completion_tokens"]
    return after == pytest.approx(before, abs=0.005)


def read(stream, characters):
    text = ""
    while len(text) < characters:
        text += next(stream)["choices"][0]["text"]
    return text


@contextmanager
def npu_taken(board):
    with (board.home / "npu.lock").open("ab") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX, 1, 16)
        yield


def test_a_low_model_pauses_for_a_high_one_and_is_not_taken_for_stuck(board, pool):
    with board.endless("low") as background:
        next(background)
        with board.endless("high") as urgent:
            eventually(lambda: rests(board, "low", urgent))
            late = send(board, pool, "low", lambda: board.complete("low", max_tokens=1))
            board.configure(stall_seconds=3)
            eventually(lambda: read(urgent, 100) and under_way(board, "low")[1]["seconds"] > 6)
            board.configure(stall_seconds=None)
        assert ended_in_order(board, [urgent.response, late.result()])
        written = under_way(board, "low")[0]["completion_tokens"]
        eventually(lambda: under_way(board, "low")[0]["completion_tokens"] > written)
    assert board.log.count("Loading low") == 1


@pytest.mark.parametrize("mishap", ["kill", "suspend"])
def test_a_pause_does_not_outlast_the_worker_that_it_was_for(board, mishap):
    board.text("low")
    with board.endless("high") as urgent:
        next(urgent)
        worker = board.worker("high")
        getattr(worker, mishap)()
        assert board.complete("low", max_tokens=3000, ignore_eos=True).is_success
        if mishap == "suspend":
            worker.resume()


def test_an_embedding_batch_pauses_for_a_reply_with_no_set_up(board, pool, tmp_path):
    board.add("embedder", write_embedder(tmp_path / "e.gguf"), threads=1, batch_size=16)
    body = {"model": "embedder", "input": ["the kitchen lamp " * 40] * 600}
    board.text("npu")
    with board.endless("npu") as reply:
        batch = send(board, pool, "embedder", lambda: board.http.post("/v1/embeddings", json=body))
        eventually(lambda: rests(board, "embedder", reply))
    assert ended_in_order(board, [reply.response, batch.result()])
    assert len(batch.result().json()["data"]) == 600


def test_a_chat_does_not_wait_for_a_document_because_an_embedding_does(board, pool, tmp_path):
    board.unload_all()
    board.add("waiter", write_embedder(tmp_path / "e.gguf"))
    board.configure(memory_limit_mb=int(board.get("/models/npu")["memory"] * 1.3 / 1e6))
    loads = board.log.count("Loading npu")
    with board.endless("npu", "A document. " * 300) as document:
        next(document)
        body = {"model": "waiter", "input": "lamp"}
        embedding = pool.submit(board.http.post, "/v1/embeddings", json=body)
        eventually(lambda: under_way(board, "waiter"))
        chat = board.chat("npu", "say:Lights on;")
        assert chat.json()["choices"][0]["message"]["content"] == "Lights on"
        assert not embedding.done()
    assert ended_in_order(board, [chat, document.response, embedding.result()])
    assert board.log.count("Loading npu") == loads + 1


def test_an_npu_worker_that_is_stopped_as_it_starts_holds_up_nobody(tmp_path, endless_file, pool):
    gate = tmp_path / "gate"
    with Board(tmp_path, "1.3.0", command=[*SLOW_START, gate]) as board:
        board.text(board.add("cpu", endless_file, context=200_000, threads=1, priority="low"))
        board.add_npu("npu")
        gate.touch()
        try:
            owner = f"Authorization: Bearer {board.token}"
            with uploads.send(board, uploads.head(0, "/admin/api/loaded/npu", owner, method="PUT")):
                eventually(lambda: "npu" in board.loaded())
            eventually(lambda: not board.get("/requests"))
            unloading = pool.submit(board.admin.delete, "/loaded/npu")
            eventually(lambda: board.loaded()["npu"]["state"] == "stopping")
            assert board.loaded()["npu"]["pid"] is None
        finally:
            gate.unlink()
        unloading.result().raise_for_status()
        board.http.timeout = 60
        assert board.complete("cpu", max_tokens=3000, ignore_eos=True).is_success


def test_a_keys_priority_comes_before_the_models(board):
    def priority(model, of_key):
        body = {"name": f"{model}-{of_key}", "priority": of_key}
        key = board.admin.post("/keys", json=body).json()["key"]
        asked = {"model": model, "prompt": "Hi", "max_tokens": 1}
        response = board.http.post("/v1/completions", json=asked, headers={"x-api-key": key})
        assert ended_in_order(board, [response])
        return board.get("/activity")[0]["priority"]

    assert [priority("low", it) for it in ("high", "normal")] == ["high", "low"]
    board.run("set", "low", "priority= LOW")
    refused = board.admin.patch("/models/low", json={"settings": {"priority": "urgent"}})
    assert "normal" in error_of(refused, 400)["message"]


def test_the_npu_takes_the_least_uncached_work_first(board, pool):
    for command in "12":
        board.text("npu", SYSTEM + command)
    key = board.admin.post("/keys", json={"name": "indexer", "priority": "low"}).json()["key"]

    def ask(prompt, key=""):
        body, headers = {"model": "npu", "prompt": prompt, "max_tokens": 2}, {"x-api-key": key}
        return send(
            board,
            pool,
            "npu",
            lambda: board.http.post("/v1/completions", json=body, headers=headers),
        )

    with npu_taken(board):
        long, low, medium, voice = ask("a" * 3000), ask("b", key), ask("c" * 600), ask(SYSTEM + "3")
    assert ended_in_order(board, [it.result() for it in (voice, medium, long, low)])


def test_a_query_overtakes_an_embedding_batch_on_the_npu(board, pool):
    name = board.add_npu("qwen3-embedding")

    def embed(texts):
        return lambda: board.http.post("/v1/embeddings", json={"model": name, "input": texts})

    alone = embed("lamp")().json()["data"][0]["embedding"]
    with npu_taken(board):
        batch, query = (send(board, pool, name, embed(it)) for it in (["lamp"] * 100, "lamp"))
    assert ended_in_order(board, [query.result(), batch.result()])
    assert [row["embedding"] for row in batch.result().json()["data"]] == [alone] * 100


@pytest.mark.parametrize(
    ("long", "short", "loaded"),
    [("npu", "npu", True), ("old", "npu", True), ("npu", "old", False)],
)
def test_an_npu_reply_yields_and_carries_on_as_if_it_had_not(board, long, short, loaded):
    board.text(short) if loaded else board.run("stop", short)
    with board.endless(long, "A story") as story:
        text = read(story, 60)
        assert board.text(short, "say:Lights on;", max_tokens=20) == "Lights on"
        assert board.text(short, "say:Done;") == "Done"
        written = under_way(board, long)[0]["completion_tokens"]
        text += read(story, written + 20 - len(text))
    assert text == board.text(long, "A story", max_tokens=len(text))


def test_a_reply_that_had_much_to_read_again_does_not_yield_again_at_once(board):
    habits = SLOW | {"read_us": 2000, "reuse": 0, "recurrent": 1}
    name = board.add_npu("slow-reader", habits=habits, context=16384)

    def written_by_the_end_of_a_command():
        board.text("npu", "say:On;")
        return under_way(board, name)[0]["completion_tokens"]

    board.text("npu")
    with board.endless(name, "x" * 1000) as story:
        read(story, 40)
        written = written_by_the_end_of_a_command()
        eventually(lambda: under_way(board, name)[0]["completion_tokens"] > written + 15)
        assert written_by_the_end_of_a_command() > written + 45


@pytest.mark.parametrize("ids", [(0xE2, 0x82, 0xAC), (0, 0, 0xAC)])
def test_a_split_character_is_read_again_whole_whatever_ids_the_runtime_gave(tmp_path, ids):
    transcript = Transcript(HfVocabulary(write_tokenizer(tmp_path)[0]), 10)
    transcript.feed(b"a", ord("a"), True)
    for byte, token, whole in zip("€".encode(), ids, (False, False, True), strict=True):
        assert transcript.ids == [ord("a")]
        transcript.feed(bytes([byte]), token, whole)
    assert bytes(transcript.ids).decode() == "a€"
