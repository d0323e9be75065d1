"""A desktop that goes away and comes back, and appliances that point at each other."""

import threading

import httpx
import pytest

from tests.support.daemon import Daemon, error_of, eventually
from tests.support.foreign_server import ForeignServer, sse
from tests.support.house import SENTENCE

FROM_THE_BOARD = "From the board."
LISTING, COMPLETIONS = "/v1/models", "/v1/completions"
AWAKE = {
    LISTING: (200, {"data": [{"id": "m", "kind": "chat"}]}),
    COMPLETIONS: (200, sse({"choices": [{"text": "Awake.", "finish_reason": "stop"}]})),
}
ASLEEP = dict.fromkeys(AWAKE, (504, b""))


@pytest.fixture
def servers(board):
    """`first`, which fails over to `second` and then to the board's own model."""
    with ForeignServer() as first, ForeignServer() as second:
        first.answers = second.answers = AWAKE
        board.connect("second", second.url)
        board.set(board.connect("first", first.url), failover="second,small")
        yield first, second


def answer(board, model):
    response = board.complete(model).raise_for_status()
    return response.json()["choices"][0]["text"], response.headers.get("x-rockling-failover")


def test_the_board_answers_while_the_desktop_is_off(board, desktop, endless_file, tmp_path):
    with Daemon(tmp_path) as tower:
        tower.add("endless", endless_file, context=200_000, threads=1)
        board.set(board.connect("big", tower.url), failover="Small")
        expected = tower.text("endless")
        assert answer(board, "big") == (expected, None)

        with board.endless("big") as stream:
            chunks = [next(stream)]
            tower.kill()
            *more, last = stream
        assert last["error"]["code"] == "unreachable"
        assert "board" not in "".join(chunk["choices"][0]["text"] for chunk in chunks + more)
        assert answer(board, "big") == (FROM_THE_BOARD, "small")
        assert tower.url in board.listed()["big"]["problem"]

        board.connect("laptop", desktop.url, "talker")
        board.set("big", failover="laptop,small")
        assert answer(board, "big") == (SENTENCE, "laptop")

        tower.start(httpx.URL(tower.url).port)
        eventually(lambda: not board.listed()["big"]["problem"])
        assert answer(board, "big") == (expected, None)


def test_only_the_first_request_tries_a_desktop_that_sleeps(board, servers):
    first, second = servers
    first.answers = ASLEEP
    assert answer(board, "first") == answer(board, "first") == ("Awake.", "second")
    second.answers = AWAKE | {COMPLETIONS: (429, {})}
    board.set("first", failover="second")
    assert "[second]" in error_of(board.complete("first"), 503)["message"]
    assert first.count(COMPLETIONS) == 1

    first.answers = AWAKE
    eventually(lambda: not board.listed()["first"]["problem"])
    assert answer(board, "first") == ("Awake.", None)


def test_a_stand_in_that_cannot_take_the_request_is_passed_over(board, servers):
    first, second = servers
    first.answers = ASLEEP
    second.answers = AWAKE | {COMPLETIONS: (400, {"error": {"code": "context_length_exceeded"}})}
    assert answer(board, "first") == (FROM_THE_BOARD, "small")
    board.set("first", failover="second")
    error = error_of(board.complete("first"), 400)
    assert error["code"] == "context_length_exceeded" and "prompt is too long" in error["message"]


def test_a_server_that_takes_a_request_and_hangs_is_waited_for_once(board, servers):
    first, released = servers[0], threading.Event()
    board.set("first", failover="")
    board.text("first")  # Loading counts as silence too.
    first.answers = AWAKE | {COMPLETIONS: (200, released.wait)}
    board.configure(stall_seconds=2)
    try:
        error = error_of(board.complete("first"), 503)
    finally:
        released.set()
        board.configure(stall_seconds=None)
    assert f"{first.url}/v1 was silent" in error["message"] and first.count(COMPLETIONS) <= 2


def test_a_request_that_is_at_fault_is_not_tried_elsewhere(board, desktop):
    board.set(board.connect("strict", desktop.url, "talker"), failover="small")
    error = error_of(board.complete("strict", "x" * 5000), 400)
    assert error["code"] == "context_length_exceeded" and "[small]" not in error["message"]


@pytest.mark.parametrize("failover", ["nobody", "vectors", "small"])
def test_only_another_model_of_the_same_kind_can_take_over(board, desktop, failover):
    board.connect("vectors", desktop.url, "embedder")
    response = board.admin.patch("/models/small", json={"settings": {"failover": failover}})
    assert error_of(response, 400)["param"] == "failover"


def test_a_loop_is_told_from_a_return_for_another_model(board, desktop):
    desktop.connect("there", board.url, "small")
    board.connect("here", desktop.url, "there")
    assert board.text("here") == FROM_THE_BOARD
    desktop.connect("there", board.url, "here")
    assert error_of(board.complete("here"), 508)["code"] == "loop_detected"
    assert board.http.post("/tokenize", json={"model": "here", "content": "x"}).status_code == 508
    board.set("here", failover="small")
    assert board.text("here") == FROM_THE_BOARD
    eventually(lambda: not board.get("/requests") and not desktop.get("/requests"))
