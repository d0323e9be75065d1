"""Short work overtakes long work inside one llama.cpp worker."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.engines import priority as ranking
from appliance.engines.llamacpp import batch_size
from appliance.engines.llamacpp.batch_size import LONG_STEP_SECONDS, STEP_SECONDS, BatchSizer
from tests.support.stepping import Bench, Interruption, assert_same_but_for_near_ties, text
from tests.support.tiny_models import write_gguf


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("models") / "tiny.gguf", context=4096)[0]


def steps_to_first_token(bench, job):
    before = bench.steps
    while not bench.tokens[job]:
        bench.step()
    return bench.steps - before


@pytest.mark.parametrize(
    "room", [{"context": 4096}, {"context": 1024}, {"context": 4096, "parallel": 1}], ids=str
)
def test_a_known_prompt_overtakes_documents_even_if_they_hold_all_the_room(path, room):
    bench, house = Bench(path, **room), text("house", 900)
    bench.run([*house, 1])
    documents = [bench.submit(text(seed, 700 + seed)) for seed in range(6)]
    bench.step(), bench.step()
    command = bench.submit([*house, 2, 3, 4])
    assert steps_to_first_token(bench, command) == 2
    bench.drain()
    assert list(bench.finished)[1:] == [command, *documents]
    alone = Bench(path, **room)
    expected = alone.tokens[alone.run(text(0, 700))]
    assert_same_but_for_near_ties(bench.tokens[documents[0]], expected)


def test_a_priority_outweighs_size(path):
    bench = Bench(path, context=4096)
    low = bench.submit(text(1, 5), priority="low")
    normal = bench.submit(text(2, 100))
    high = bench.submit(text(3, 1000), priority="high")
    bench.drain()
    assert list(bench.finished) == [high, normal, low]


def test_a_long_reply_goes_on_while_a_prompt_is_read(path):
    bench = Bench(path, context=4096, drafting=False)
    essay = bench.submit(text(1, 5), 2000)
    while len(bench.tokens[essay]) < 300:
        bench.step()
    steps = steps_to_first_token(bench, bench.submit(text(2, 310)))
    assert len(bench.tokens[essay]) == 300 + steps == 311


@pytest.mark.parametrize("cache", [0, 10**7])
@pytest.mark.parametrize("parallel", [1, 4])
@pytest.mark.parametrize("priority", ["low", "normal"])
def test_endless_short_work_starves_no_document(path, monkeypatch, cache, parallel, priority):
    monkeypatch.setattr(ranking, "_HALF_LIFE_SECONDS", 1e-5)
    bench = Bench(path, context=1024, parallel=parallel, cache=cache)
    document = bench.submit(text("invoice", 800), priority=priority)
    for step in range(3000):
        if len(bench.accepted) - len(bench.finished) < 4:
            bench.submit(text(step, 4), 3)
        bench.step()
        if document in bench.finished:
            return
    pytest.fail("The document never ended.")


@pytest.mark.parametrize("nodes", [0, 5, 30])
@pytest.mark.parametrize("architecture", ["llama", "gemma3", "mamba"])
def test_an_order_breaks_off_a_long_step_and_no_reply_changes(
    tmp_path, monkeypatch, capfd, architecture, nodes
):
    monkeypatch.setattr(batch_size, "_NEARLY_DONE_SECONDS", -math.inf)
    monkeypatch.setattr(batch_size, "_COOLDOWN_SECONDS", math.inf)
    path, prompt = write_gguf(tmp_path / "tiny.gguf", architecture)[0], text(1, 200)
    plain, bench = Bench(path), Bench(path)
    expected = plain.tokens[plain.run(prompt)]
    job = bench.submit(prompt)
    bench.step(), bench.step()
    bench.engine.watch(Interruption(nodes, command=True))
    capfd.readouterr()
    bench.drain()
    assert_same_but_for_near_ties(bench.tokens[job], expected)
    # One step is lost and no more, though orders keep coming. A recurrent model loses none.
    assert bench.steps == plain.steps + (architecture != "mamba")
    assert not capfd.readouterr().err


@given(st.floats(0.1, 1e6), st.integers(16, 4096), st.booleans())
def test_a_step_is_as_large_as_its_time_allows(tokens_per_second, most, long_step):
    pace, seconds = BatchSizer(most), LONG_STEP_SECONDS if long_step else STEP_SECONDS
    pace.learn(64, 64 / tokens_per_second)
    tokens = pace.tokens(long_step=long_step)
    assert 16 <= tokens <= most
    assert tokens <= 64 or tokens / tokens_per_second <= seconds * 1.001
    assert tokens == most or tokens + 64 > tokens_per_second * seconds * 0.999


@pytest.mark.parametrize("earlier_commands", [0, 2])
def test_a_document_that_has_aged_while_it_waits_for_room_holds_up_no_command(
    path, monkeypatch, earlier_commands
):
    monkeypatch.setattr(ranking, "_HALF_LIFE_SECONDS", 1e-5)
    bench = Bench(path, context=2048)
    bench.submit(text("older", 1500))
    shorter = bench.submit(text("shorter", 1000))
    for _ in range(10):
        bench.step()
    for seed in range(earlier_commands + 1):
        command = bench.submit(text(seed, 5), 2)
        while command not in bench.finished:
            bench.step()
    assert not bench.tokens[shorter]


@pytest.mark.parametrize("shared", [0, 600])
def test_nor_does_it_starve_behind_the_one_that_has_the_room(path, monkeypatch, shared):
    monkeypatch.setattr(ranking, "_HALF_LIFE_SECONDS", 1e-5)
    bench, start = Bench(path, context=1024), text("start", shared)
    documents = {bench.submit(start + text(size, size - shared)) for size in (800, 700)}
    bench.step()
    for step in range(3000):
        while len(bench.accepted.keys() - bench.finished.keys() - documents) < 2:
            bench.submit(text(step, 4), 3)
        bench.step()
        if documents <= bench.finished.keys():
            return
    pytest.fail("A document never ended.")


def test_a_saved_state_that_is_longer_than_the_room_left_is_still_used(path):
    bench, house = Bench(path, context=1024), text("house", 150)
    bench.run(house + text("a long chat", 700))
    document = bench.submit(text("document", 790))
    for _ in range(10):
        bench.step()
    assert bench.cached[bench.run([*house, 1, 2])] == len(house)
    alone = Bench(path, context=1024)
    expected = alone.tokens[alone.run(text("document", 790))]
    assert_same_but_for_near_ties(bench.tokens[document], expected)
