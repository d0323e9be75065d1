"""Pausing workers for each other, on a made-up clock and with no processes."""

import random

import pytest

from appliance.engines.protocol import Workload
from appliance.workers.preemption import Lane, Preemption

VOICE, DOCUMENT = ("normal", 100), ("normal", 8000)


class World:
    def __init__(self):
        self.now, self.orders = 0.0, []
        self.preemption = Preemption(lambda: self.now)

    def lane(self, device="cpu", seconds_per_token=1):
        return Lane(device, self.orders.append, seconds_per_token)

    def report(self, lane, *jobs, first=0, computing=True):
        self.preemption.hear(lane, Workload(dict(enumerate(jobs, first)), computing))

    def wait(self, seconds):
        self.now += seconds
        self.preemption.review()


@pytest.fixture
def world():
    return World()


def test_a_worker_on_its_own_is_never_told_anything(world):
    lane, idle = world.lane(), world.lane()
    world.report(idle)
    world.report(lane, ("low", 10**6), VOICE, DOCUMENT)
    world.wait(3600)
    world.report(lane)
    assert world.orders == []


@pytest.mark.parametrize(
    ("long", "short", "orders"),
    [
        ("cpu", "cpu", [True, False]),
        ("cpu", "npu", [True, False]),
        ("npu", "npu", [True, False]),
        ("npu", "cpu", []),
        ("cpu", None, []),
        (None, "cpu", []),
    ],
)
def test_a_document_pauses_for_a_voice_command_that_it_would_slow(world, long, short, orders):
    reader, speaker = world.lane(long), world.lane(short)
    world.report(reader, DOCUMENT)
    world.report(speaker, VOICE)
    assert reader.paused == bool(orders)
    world.report(speaker)
    assert world.orders == orders


def test_alike_work_runs_side_by_side_and_short_work_ends_its_workers_pause(world):
    first, second = world.lane(), world.lane()
    world.report(first, DOCUMENT)
    world.report(second, VOICE)
    world.report(first, DOCUMENT, ("normal", 190))
    assert world.orders == [True, False]


def test_work_is_compared_in_seconds(world):
    large, small = world.lane(seconds_per_token=0.08), world.lane(seconds_per_token=0.0003)
    world.report(large, ("normal", 1000))
    world.report(small, DOCUMENT)
    assert (large.paused, small.paused) == (True, False)


@pytest.mark.parametrize(("priority", "paused"), [("normal", False), ("high", True)])
def test_a_command_does_not_pause_for_a_small_models_jobs_of_its_priority(world, priority, paused):
    large, small = world.lane(seconds_per_token=0.08), world.lane(seconds_per_token=0.0003)
    world.report(large, VOICE)
    world.report(small, (priority, 200))
    assert large.paused == paused


def test_a_prompt_that_holds_the_npu_despite_its_pause_does_not_age(world):
    reader, speaker = world.lane("npu"), world.lane("npu")
    world.report(reader, DOCUMENT)
    world.report(speaker, VOICE, computing=False)
    world.wait(600)
    assert reader.paused


def test_an_aged_jobs_turn_begins_only_when_it_computes(world):
    reader, speaker = world.lane("npu"), world.lane("npu")
    world.report(reader, DOCUMENT, computing=False)
    world.report(speaker, VOICE)
    world.wait(60), world.wait(600)
    assert not reader.paused
    world.report(reader, DOCUMENT)
    world.wait(60)
    assert reader.paused


@pytest.mark.parametrize("seed", range(40))
def test_whatever_comes_something_runs_nothing_starves_and_no_pause_is_left(world, seed):
    choose = random.Random(seed)
    flood, *others = lanes = [world.lane(choose.choice(["cpu", "npu"])) for _ in range(4)]
    left = {lane: choose.randint(1000, 9000) for lane in others}
    priorities = {lane: choose.choice(["low", "normal", "high"]) for lane in lanes}
    for step in range(1, 5000):
        for lane, work in left.items():
            left[lane] = work if lane.paused else max(0, work - 100)
            jobs = [(priorities[lane], left[lane] + 64)] if left[lane] else []
            world.report(lane, *jobs, computing=not lane.paused)
        if not any(left.values()):
            break
        short = priorities[flood], choose.randint(64, 200)
        world.report(flood, short, first=step, computing=not flood.paused)
        busy = [lane for lane in lanes if lane.ranks]
        assert not min(busy, key=lambda it: min(s.score for s in it.ranks.values())).paused
        world.wait(0.5)
    assert not any(left.values())
    world.report(flood)
    assert not any(lane.paused for lane in lanes)


@pytest.mark.parametrize("priority", ["normal", "high"])
def test_a_voice_and_the_reply_that_feeds_it_go_on_together_while_a_document_pauses(
    world, priority
):
    document, reply, voice = world.lane(), world.lane(), world.lane()
    voice.speaks, reply.writing = True, {0}
    world.report(document, ("normal", 10**6))
    world.report(reply, (priority, 2000))
    for sentence in (10, 10**4):
        world.report(voice, ("high", sentence))
        assert (document.paused, reply.paused, voice.paused) == (True, False, False)


@pytest.mark.parametrize(("priority", "writing"), [("normal", set()), ("low", {0})])
def test_a_prompt_that_is_being_read_and_a_background_reply_pause_for_a_voice(
    world, priority, writing
):
    other, voice = world.lane(), world.lane()
    voice.speaks, other.writing = True, writing
    world.report(other, (priority, 2000))
    world.report(voice, ("high", 100))
    assert (other.paused, voice.paused) == (True, False)
