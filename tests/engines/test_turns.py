"""The ranking alone, on a made-up clock."""

import random

import pytest

from appliance.engines.priority import JobRank, first_in_line, pass_time, work_left

VOICE, DOCUMENT = work_left(30, 0), work_left(8000, 0)
PRIORITIES = ["high", "normal", "low"]


def serve(queue, seconds):
    leader = first_in_line(queue)
    pass_time(queue, [leader], seconds)
    return leader


@pytest.mark.parametrize("seed", range(30))
def test_work_that_arrives_together_goes_by_priority_then_size_then_arrival(seed):
    choose = random.Random(seed)
    sizes = [VOICE, 500, 2000, DOCUMENT]
    queue = [JobRank(choose.choice(PRIORITIES), choose.choice(sizes)) for _ in range(40)]
    for expected in sorted(queue, key=lambda it: (PRIORITIES.index(it.priority), it.work)):
        assert serve(queue, 0.001) is expected
        queue.remove(expected)


@pytest.mark.parametrize("seed", range(30))
def test_no_stream_of_shorter_work_starves_anything(seed):
    choose = random.Random(seed)
    early = [JobRank(choose.choice(PRIORITIES), choose.randint(500, 4000)) for _ in range(5)]
    queue = list(early)
    for _ in range(10_000):
        while sum(standing not in early for standing in queue) < 3:
            queue.append(JobRank(choose.choice(PRIORITIES[:2]), choose.randint(64, 200)))
        leader = serve(queue, 0.5)
        if leader.work <= 164:
            queue.remove(leader)
        leader.work -= 100
        if not any(standing in queue for standing in early):
            return
    pytest.fail("some work never ended")


def test_overtaken_work_keeps_a_fifth_of_the_time():
    document = JobRank("normal", DOCUMENT)
    turns = [serve([document, JobRank("normal", VOICE)], 0.1) is document for _ in range(10_000)]
    assert turns.index(True) > 300
    assert sum(turns) / len(turns) == pytest.approx(0.2, abs=0.01)


def test_a_pile_that_has_waited_comes_forward_one_at_a_time():
    pile = [JobRank("normal", DOCUMENT) for _ in range(20)]
    pass_time(pile, [JobRank("normal", VOICE)], 3600)
    voice = JobRank("normal", VOICE)
    assert [it for it in pile if not it.gives_way_to(voice)] == pile[:1]


def test_waiting_behind_earlier_work_earns_nothing():
    first, second = JobRank("normal", VOICE), JobRank("normal", DOCUMENT)
    serve([first, second], 3600)
    assert second.score == DOCUMENT


def test_waiting_for_a_document_to_end_puts_nothing_ahead_of_a_voice_command():
    older, shorter = JobRank("normal", DOCUMENT), JobRank("normal", 2000)
    for unread in range(2000, -1, -20):
        shorter.work = work_left(unread, 0)
        pass_time([older, shorter], [shorter], 1)
    assert older.gives_way_to(JobRank("normal", VOICE))
    assert JobRank("normal", 2100).gives_way_to(older)
