"""Tiny models of each kind: whatever is reused, the text is that of plain decoding."""

import random

import pytest

from appliance.engines.protocol import CacheLimits
from tests.support.stepping import Bench, assert_same_but_for_near_ties, text
from tests.support.tiny_models import HEADS, TOKENS, write_gguf

TURN_END = TOKENS.index("<|im_end|>")
SYSTEM = [*text(1, 200), TURN_END]


@pytest.fixture(scope="module", params=["llama", "mamba", "lfm2", "gemma3"])
def file(request, tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("model") / "m.gguf", request.param, context=1024)[0]


@pytest.fixture
def load(file, tmp_path):
    def load(enabled=True, **options):
        bench = Bench(file, **{"context": 1024} | options)
        bench.engine.allow(CacheLimits(str(tmp_path), enabled, 10**8, 10**8))
        return bench

    return load


@pytest.fixture
def reused(file):
    def reused(bench, prompt, **fields):
        plain = Bench(file, cache=0, context=1024)
        job = bench.run(prompt, **fields)
        assert_same_but_for_near_ties(bench.tokens[job], plain.tokens[plain.run(prompt)])
        return bench.cached[job]

    return reused


def turn(seed):
    return [seed, *text(seed, 40), TURN_END, *b"reply:"]


def test_the_system_text_outlasts_other_apps(load, reused):
    bench = load()
    bench.run(SYSTEM + turn(2)), bench.run(text(9, 150))
    assert reused(bench, SYSTEM + turn(3)) == len(SYSTEM)


@pytest.mark.parametrize("memory", [10**7, 0])
def test_it_outlasts_the_worker(load, reused, memory):
    bench = load(cache=memory)
    for seed in (2, 3)[: 1 if memory else 2]:
        bench.run(SYSTEM + turn(seed))
    bench.engine.close()
    assert reused(load(cache=memory), SYSTEM + turn(4)) == len(SYSTEM)


def test_a_chat_goes_on_from_its_last_turn_although_the_reply_comes_back_changed(load, reused):
    bench, chat = load(), SYSTEM + turn(2)
    bench.run(chat), bench.run(text(9, 150))
    assert reused(bench, [*chat, TURN_END, *turn(3)]) >= len(chat) - len(b"reply:")


def test_system_text_that_shares_a_turn_with_the_question_is_found_by_its_length(load, reused):
    bench, system = load(), "0123456789" * 20
    bench.run(f"{system}Lights out", preamble=len(system)), bench.run(text(9, 150))
    assert reused(bench, f"{system}Open up", preamble=len(system)) >= len(system) - 1


def test_prompts_without_turns_show_for_themselves_where_they_part(load, reused):
    bench, start = load(), text(5, 200)
    bench.run([*start, 1, 1]), bench.run([*start, 2, 2]), bench.run(text(9, 150))
    assert reused(bench, [*start, 3, 3]) == len(start)


def test_of_instructions_and_a_document_only_the_instructions_are_kept_on_disk(load, reused):
    bench = load()
    for seed in (2, 3):
        bench.run([*SYSTEM, seed, *text(seed, 400)])
    bench.engine.settle()
    bench.engine._cache._writer.finish()
    later = load()
    assert reused(later, [*SYSTEM, 3, *text(3, 400)]) == len(SYSTEM)


def test_chats_that_overlap_and_workers_that_come_and_go_never_change_a_reply(load, file, tmp_path):
    chance, plain, reuse = random.Random(0), Bench(file, cache=0, context=1024), 0
    plain.engine.allow(CacheLimits(str(tmp_path / "none"), False, 0, 0))
    chats = [SYSTEM, [*SYSTEM[:150], *text(7, 60), TURN_END]]
    for _ in range(4):
        bench = load(cache=chance.choice([0, 200_000, 10**7]), context=640, parallel=2)
        for _ in range(2):
            asked = [chance.choice(chats) + turn(chance.randrange(4)) for _ in range(3)]
            jobs = [bench.submit(prompt, 4) for prompt in asked]
            bench.drain()
            for job, prompt in zip(jobs, asked, strict=True):
                assert_same_but_for_near_ties(bench.tokens[job], plain.tokens[plain.run(prompt, 4)])
            chats.append(asked[0])
            reuse += sum(map(bench.cached.get, jobs))
            if chance.random() < 0.5:
                bench.engine.settle()
        bench.engine.close()
    assert reuse > 12 * len(SYSTEM)


def test_another_kv_layout_is_a_miss(load):
    bench = load()
    bench.run(SYSTEM + turn(2))
    bench.engine.close()
    other = load(flash_attention="off")
    assert other.cached[other.run(SYSTEM + turn(2))] == 0


def test_nothing_is_reused_once_forgotten_or_while_off(load, reused, tmp_path):
    bench = load()
    bench.run(SYSTEM + turn(2))
    bench.engine.forget()
    assert reused(bench, SYSTEM + turn(2)) == 0
    off = load(enabled=False)
    assert [reused(off, SYSTEM + turn(2)) for _ in range(3)] == [0, 0, 0]
    off.engine.close()
    assert not list(tmp_path.rglob("*.state"))


@pytest.mark.parametrize("memory", [10**7, 0])
def test_a_lone_reply_does_not_depend_on_where_an_earlier_one_left_its_prompt(tmp_path, memory):
    file = write_gguf(tmp_path / "m.gguf", "llama", context=2048)[0]
    bench, prompt = Bench(file, cache=memory, context=2048, threads=HEADS + 1), text(1, 600)
    first = bench.run(prompt)
    other = bench.submit(text(2, 700), 500)
    while not bench.tokens[other]:
        bench.step()
    beside = bench.submit(prompt)
    while beside not in bench.finished:
        bench.step()
    bench.engine.cancel(other)

    again = bench.run(prompt)
    assert bench.cached[again] == len(prompt) - 1
    assert_same_but_for_near_ties(bench.tokens[again], bench.tokens[first])
