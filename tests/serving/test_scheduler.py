"""The scheduler alone, with events in exact orders and no processes."""

import math
import random

import pytest

from appliance.core.errors import BusyError, NoMemoryError, UnavailableError, WorkerDiedError
from appliance.engines.priority import JobRank
from appliance.engines.protocol import Load
from appliance.settings.model import Loading
from appliance.workers.plans import Plan
from appliance.workers.scheduler import PlanChangedError, Scheduler, Ticket


def plan(model, memory=40, version=0, file=None):
    load = Load("", file or model, str(version), Loading(parallel=2), 0)
    return Plan(model, "engine", load, memory, None)


class World:
    """Stands where the processes would be, and checks each decision as it is made."""

    def __init__(self):
        self.now, self.room = 0.0, 100
        self.scheduler = Scheduler(self, lambda: self.now)
        self.processes, self.told_to_stop = [], []
        self.open, self.granted, self.refused = [], {}, {}

    def budget(self):
        return self.room

    def longest_job(self, _worker):
        return 0

    def start(self, worker):
        assert all(other.plan != worker.plan for other in self.processes)
        self.processes.append(worker)
        assert sum(other.plan.memory for other in self.processes) <= self.room

    def stop(self, worker):
        assert worker not in self.told_to_stop
        assert all(self.granted.get(ticket) is not worker for ticket in self.open)
        self.told_to_stop.append(worker)

    def grant(self, ticket, worker):
        assert ticket in self.open and ticket not in self.granted | self.refused
        assert worker.plan == ticket.plan and worker not in self.told_to_stop
        self.granted[ticket] = worker

    def refuse(self, ticket, error):
        assert ticket in self.open and ticket not in self.granted | self.refused
        self.refused[ticket] = error

    def ask(self, wanted, keep_alive=math.inf, max_waiting=128, work=100, priority="normal", **how):
        self.open.append(ticket := Ticket(wanted, keep_alive, JobRank(priority, work), **how))
        self.scheduler.submit(ticket, max_waiting)
        return ticket

    def release(self, ticket):
        self.now += 0.001
        self.open.remove(ticket)
        self.scheduler.release(ticket)

    def end(self, worker):
        self.processes.remove(worker)
        self.scheduler.exited(worker, WorkerDiedError("It crashed."))

    def let_processes_act(self):
        while busy := [worker for worker in self.processes if worker.state != "ready"]:
            (self.end if busy[0] in self.told_to_stop else self.scheduler.loaded)(busy[0])

    def use(self, wanted, **options):
        ticket = self.ask(wanted, **options)
        self.let_processes_act()
        self.release(ticket)
        self.let_processes_act()
        return ticket

    @property
    def loaded(self):
        return sorted(worker.plan.model for worker in self.processes)


@pytest.fixture
def world():
    return World()


def test_the_least_recently_used_idle_model_makes_room(world):
    for model in "abac":
        world.use(plan(model))
    assert world.loaded == ["a", "c"]


def test_a_model_that_is_answering_stays_and_cannot_starve_the_next(world):
    answering = world.ask(plan("a", 60))
    world.let_processes_act()
    waiting, latecomer = world.ask(plan("b", 60)), world.ask(plan("a", 60))
    assert list(world.granted) == [answering]
    world.release(answering)
    world.let_processes_act()
    assert waiting in world.granted and latecomer not in world.granted


def test_the_queue_goes_by_priority_then_work_then_arrival(world):
    answering = world.ask(plan("a", 60))
    low, long = world.ask(plan("b", 60), priority="low"), world.ask(plan("c", 60), work=8000)
    short, twin = world.ask(plan("d", 60)), world.ask(plan("e", 60))
    high = world.ask(plan("f", 60), work=8000, priority="high")
    while world.open:
        world.let_processes_act()
        world.release(list(world.granted)[-1])
    assert list(world.granted) == [answering, high, short, twin, long, low]


@pytest.mark.parametrize("priority", ["low", "normal"])
def test_short_requests_pass_a_document_that_waits_for_memory_but_not_for_ever(world, priority):
    answering = world.ask(plan("a", 60))
    world.let_processes_act()
    document, passed = world.ask(plan("b", 60), work=8000, priority=priority), 0
    while (latecomer := world.ask(plan("a", 60))) in world.granted:
        world.release(answering)
        answering, passed, world.now = latecomer, passed + 1, world.now + 1
        assert passed < 120
    world.release(answering)
    world.let_processes_act()
    assert passed > 20 and document in world.granted and latecomer not in world.granted


def test_short_work_passes_what_waits_for_memory_only_while_older_long_work_runs(world):
    document = world.ask(plan("a", 60), work=8000)
    world.let_processes_act()
    query, command = world.ask(plan("b", 60), work=1), world.ask(plan("a", 60))
    second_document = world.ask(plan("a", 60), work=8000)
    background = world.ask(plan("a", 60), priority="low")
    assert list(world.granted) == [document, command]
    world.release(document)
    latecomer = world.ask(plan("a", 60), work=10)
    world.release(command)
    world.let_processes_act()
    assert query in world.granted
    assert not {second_document, background, latecomer} & world.granted.keys()


def test_copies_share_a_worker_for_as_long_as_one_of_them_wants_it(world):
    world.use(plan("a", 60), keep_alive=10)
    world.use(plan("copy", 60, file="a"), keep_alive=100)
    [worker] = world.processes
    world.now += 11
    world.scheduler.settle()
    assert (list(worker.uses), worker.state) == (["copy"], "ready")
    world.use(plan("a", 60))
    world.scheduler.unload("copy")
    assert (list(worker.uses), worker.state) == (["a"], "ready")
    world.scheduler.unload("a")
    assert world.told_to_stop == [worker]


def test_a_pin_holds_the_main_worker_and_not_an_auxiliary_one(world):
    world.scheduler.pinned = {"a"}
    world.use(plan("a"))
    world.use(plan("a", file="cpu"), auxiliary=True)
    world.use(plan("b"))
    assert [worker.plan.load.path for worker in world.processes] == ["a", "b"]


def test_a_ticket_whose_plan_has_changed_is_sent_back(world):
    world.ask(plan("a", 60))
    outdated = world.ask(plan("b", 60))
    world.scheduler.follow({"a": [plan("a", 60)], "b": [plan("b", 60, version=1)]})
    assert isinstance(world.refused[outdated], PlanChangedError)


def test_a_model_that_cannot_fit_beside_a_pinned_one_is_refused(world):
    world.scheduler.pinned = {"a"}
    world.use(plan("a", 60), keep_alive=0)
    error = world.refused[world.use(plan("b", 60))]
    assert isinstance(error, NoMemoryError)
    assert "needs 60 B" in error.message and "40 B can be had beside the pinned a" in error.message
    assert world.loaded == ["a"]


def test_keep_alive_counts_from_the_last_reply(world):
    ticket = world.ask(plan("a"), keep_alive=10)
    world.let_processes_act()
    world.now += 100
    world.release(ticket)
    for seconds, loaded in ((9, ["a"]), (2, [])):
        world.now += seconds
        world.scheduler.settle()
        world.let_processes_act()
        assert world.loaded == loaded


def test_keep_alive_counts_from_the_end_of_a_load_whose_caller_gave_up(world):
    world.release(world.ask(plan("a"), keep_alive=3))
    world.now += 5
    world.let_processes_act()
    assert world.loaded == ["a"]


def test_unasked_tries_become_rare_once_a_plan_keeps_failing(world):
    health = world.scheduler.health
    for pause in (5, 5, 1800, 3600):
        health.note(plan("a"), WorkerDiedError("It crashed."), worker_failed=True)
        world.now += pause - 1
        assert not health.is_due(plan("a"))
        world.now += 1
        assert health.is_due(plan("a"))


def test_only_requests_without_a_seat_count_as_waiting(world):
    tickets = [world.ask(plan("a"), max_waiting=3) for _ in range(6)]
    assert list(world.refused) == tickets[5:]
    assert isinstance(world.refused[tickets[5]], BusyError)


def test_a_crash_loop_rests_longer_each_time_until_the_plan_changes(world):
    def crash():
        world.use(plan("a"))
        world.end(world.processes[0])

    crash(), crash()
    for pause in (5, 10, 20):
        crash()
        error = world.refused[world.use(plan("a"))]
        assert isinstance(error, UnavailableError) and error.retry_after == pause
        world.now += pause
    crash()
    assert world.use(plan("a", version=1)) in world.granted


@pytest.mark.parametrize("seed", range(200))
def test_whatever_happens_every_request_ends_within_the_budget_and_no_worker_leaks(world, seed):
    choose, scheduler = random.Random(seed), world.scheduler
    sizes = {"a": 10, "b": 30, "c": 45, "d": 70, "e": 120, "copy": 30}
    for _ in range(200):
        model, event = choose.choice(list(sizes)), choose.random()
        if event < 0.3:
            wanted = plan(
                model, sizes[model], choose.random() < 0.1, "b" if model == "copy" else None
            )
            work, priority = (
                choose.choice([64, 500, 8000]),
                choose.choice(["low", "normal", "high"]),
            )
            world.ask(
                wanted,
                choose.choice([0, 5, math.inf]),
                12,
                work,
                priority,
                auxiliary=choose.random() < 0.2,
            )
        elif event < 0.55 and world.open:
            world.release(choose.choice(world.open))
        elif event < 0.85 and world.processes:
            worker = choose.choice(world.processes)
            if worker in world.told_to_stop or choose.random() < 0.15:
                world.end(worker)
            elif worker.state == "loading":
                scheduler.loaded(worker)
        elif event < 0.86:
            scheduler.follow({name: [plan(name)] for name in sizes})
        elif event < 0.88:
            scheduler.unload(model)
        elif event < 0.91:
            scheduler.pinned ^= {model}
        elif event < 0.94:
            world.room = choose.choice([50, 100, 130])
        else:
            world.now += 4
            scheduler.settle()

    scheduler.settle()
    while world.open:
        world.let_processes_act()
        answered = [ticket for ticket in world.open if ticket in world.granted | world.refused]
        assert answered, "requests are waiting for nothing"
        world.release(answered[0])
    for model in sizes:
        scheduler.unload(model)
    world.let_processes_act()
    assert (world.processes, scheduler.workers, scheduler.waiting) == ([], {}, 0)
