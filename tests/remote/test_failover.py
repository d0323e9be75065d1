"""A desktop that goes away and comes back, and appliances that point at each other."""

import signal

import httpx
import pytest

from tests.support.daemon import Daemon, error_of, eventually
from tests.support.house import SENTENCE

FROM_THE_BOARD = "From the board."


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


def test_only_the_first_request_waits_for_a_desktop_that_sleeps(board, desktop):
    board.set(board.connect("sleepy", desktop.url, "talker"), failover="small")
    desktop.process.send_signal(signal.SIGSTOP)
    try:
        assert answer(board, "sleepy") == (FROM_THE_BOARD, "small")
        board.admin.delete("/loaded/sleepy")
        assert answer(board, "sleepy") == (FROM_THE_BOARD, "small")
        assert "sleepy" not in board.loaded()  # To try it, its worker would have been started.
    finally:
        desktop.process.send_signal(signal.SIGCONT)
    eventually(lambda: not board.listed()["sleepy"]["problem"])
    assert answer(board, "sleepy") == (SENTENCE, None)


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
