"""How much the NPU has to read, by the stand-in's own count, when apps take turns."""

import json
import random

import pytest

from tests.support.boards import write_tree
from tests.support.npu import Board

# As much as the stand-in's config.json implies, so that states fill their memory as real ones do.
LIFELIKE = {"token_bytes": 256}
RECURRENT = LIFELIKE | {"recurrent": 1}
ROOMS = ("kitchen", "bedroom", "study", "hall")
# What ChatML adds to a reply and a question.
MARKS = len("|\n|user\n|\n|assistant\n")


@pytest.fixture(scope="module")
def running_board(tmp_path_factory):
    with Board(tmp_path_factory.mktemp("cache"), "1.2.3", "1.3.1") as board:
        yield board


def words(seed, length):
    return "".join(random.Random(seed).choices("abcdefgh ", k=length - 2)).join("[]")


def ask(board, model, *messages):
    """The reply, and how many tokens the runtime read for it, whatever runs that took."""
    before = board.tokens_read()
    response = board.chat(model, "", messages=list(messages), max_tokens=50)
    assert response.is_success, response.text
    read, usage = board.tokens_read() - before, response.json()["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] <= usage["prompt_tokens"] - 1
    return response.json()["choices"][0]["message"], read


def user(text):
    return {"role": "user", "content": text}


def system(text):
    return {"role": "system", "content": text}


def surplus_of_a_chat(board, model, *, interrupted, turns=20):
    """What each turn but the first read beyond the last reply and the new question."""
    messages, surplus = [system(words("system", 600) + "say:Just so.;")], []
    for turn in range(turns):
        messages.append(user(question := words(turn, 150)))
        reply, read = ask(board, model, *messages)
        messages.append({"role": "assistant", "content": reply["content"]})
        surplus.append(read - len(question) - len(reply["content"]) - MARKS)
        for document in range(interrupted):
            ask(board, model, user(f"say:Tag; {words(f'{turn}.{document}', 900)}"))
    return surplus[1:]


def command(board, model, room):
    """Tools, then the fixed text with the devices, and last what differs between callers."""
    tools = json.dumps([{"name": f"tool{n}", "description": words(n, 80)} for n in range(12)])
    own = f"{words('timer tools', 300)}\nYou are in the {room}." if room else "It is 12:04."
    text = f"{tools}\nsay:Done.;\n{words('devices', 900)}\n"
    return ask(board, model, system(text + own), user(f"Lights off in the {room}."))[1]


def states(board):
    return set(board.home.glob("cache/states/*/*.state"))


@pytest.mark.parametrize(
    ("version", "interrupted"), [("1.3.1", 0), ("1.3.1", 1), ("1.3.1", 3), ("1.2.3", 1)]
)
def test_a_chat_reads_only_its_last_reply_and_the_new_turn(board, version, interrupted):
    name = f"chat-{version}-{interrupted}"
    board.add_npu(name, habits=LIFELIKE, context=6000, rkllm_version=version, temperature=0)
    assert surplus_of_a_chat(board, name, interrupted=interrupted) == [0] * 19


def test_an_interrupted_chat_needs_no_disk(board):
    board.configure(cache_disk_mb=0)
    name = board.add_npu("diskless", habits=LIFELIKE)
    surplus = surplus_of_a_chat(board, name, interrupted=1, turns=4)
    board.configure(cache_disk_mb=None)
    assert surplus == [0] * 3


def test_without_memory_to_spare_a_chat_waits_on_disk_within_half_the_budget(tmp_path):
    board = Board(tmp_path, "1.3.1")
    write_tree(tmp_path / "root", {"proc/meminfo": "MemTotal: 4000 kB\nMemAvailable: 900000 kB"})
    with board:
        name = board.add_npu("m", habits=LIFELIKE)
        assert surplus_of_a_chat(board, name, interrupted=1) == [0] * 19
        assert len(states(board)) == 1
        written = board.get("/cache")["written_today"]
        board.configure(cache_daily_mb=2 * written // 10**6)
        name = board.add_npu("late", habits=LIFELIKE)
        assert max(surplus_of_a_chat(board, name, interrupted=1, turns=4)) > 0


@pytest.mark.parametrize("habits", [RECURRENT, LIFELIKE | {"reuse": 0}], ids=["hybrid", "amnesic"])
def test_a_runtime_that_reuses_only_files_gets_one_at_each_turns_end(board, habits):
    name = board.add_npu("qwen3.5-chat" if "recurrent" in habits else "amnesic", habits=habits)
    surplus = surplus_of_a_chat(board, name, interrupted=1)
    # The opening of the reply lies beyond the turn's end. The runtime's habit has to show first.
    assert max(surplus if "recurrent" in habits else surplus[1:]) <= 2 * len("\n|assistant\n")


def test_four_rooms_share_one_start_from_its_first_reading(board):
    name, before = board.add_npu("house", habits=LIFELIKE), states(board)
    assert command(board, name, ROOMS[0]) > 2500
    board.unload_all()
    for number, room in enumerate((*ROOMS[1:], None, *ROOMS)):
        assert command(board, name, room) < 60
        ask(board, name, user(f"say:Tag; {words(number, 400)}"))
    assert len(states(board) - before) == 1


def test_a_hybrid_model_saves_the_start_that_rooms_share_by_itself(board):
    name = board.add_npu("qwen3.5-house", habits=RECURRENT)
    assert command(board, name, ROOMS[0]) > 2500
    assert command(board, name, ROOMS[0]) < 60
    assert command(board, name, ROOMS[1]) > 2500  # Only this shows where the rooms part.
    board.unload_all()
    assert max(command(board, name, room) for room in ROOMS[::-1]) < 60
    assert "whole cache" not in board.log
    assert "cannot cache" not in str(board.get(f"/models/{name}")["notes"])


def test_a_hybrid_model_that_is_not_known_as_one_still_answers(board):
    name = board.add_npu("disguised", habits=RECURRENT)
    assert all(command(board, name, room) for room in ROOMS)


def test_a_prompt_that_was_wholly_cached_is_reported_so(board):
    name = board.add_npu("twice")
    usage = [board.complete(name, "say:Again;").json()["usage"] for _ in range(2)][-1]
    assert usage["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"] - 1


def test_clearing_the_cache_drops_what_was_parked(board):
    name, first = board.add_npu("forgetful"), user(f"say:Hi; {words('secret', 500)}")
    for question in (first, user("say:Other;")):
        ask(board, name, question)
    assert ask(board, name, first)[1] == 0
    board.admin.delete("/cache").raise_for_status()
    assert ask(board, name, first)[1] > 500
