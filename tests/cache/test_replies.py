"""Drafts from earlier replies: fewer steps, the same text, and the prompt cache's rules."""

import stat
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.engines.prompt_cache.disk import DiskCache
from appliance.engines.prompt_cache.replies import ReplyHistory
from appliance.engines.protocol import CacheLimits
from appliance.settings.model import Sampling
from tests.support.stepping import Bench, assert_same_but_for_near_ties, text
from tests.support.tiny_models import write_gguf

HOUSE, LENGTH = text(0, 150), 40


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("models") / "tiny.gguf")[0]


def started(file, folder, *, enabled=True, quota=10**8, daily=10**8, **options):
    bench = Bench(file, batch_size=256, **options)
    bench.engine.allow(CacheLimits(str(folder), enabled, quota, daily))
    return bench


def said(bench, sentence, **fields):
    before = bench.steps
    job = bench.run(HOUSE + text(sentence, 20), LENGTH, **fields)
    return bench.tokens[job], bench.steps - before


def test_a_sentence_said_before_takes_few_steps_and_no_reply_changes(file, tmp_path):
    plain, drafted = Bench(file, drafting=False), started(file, tmp_path)
    steps = []
    for sentence in (1, 2, 3, 1, 2):
        reply, count = said(drafted, sentence)
        assert_same_but_for_near_ties(reply, said(plain, sentence)[0])
        steps.append(count)
    assert max(steps[3:]) < LENGTH / 4 and min(steps[:3]) > LENGTH / 2


def test_a_draft_that_goes_wrong_changes_nothing(file, tmp_path):
    plain, drafted = Bench(file, drafting=False), started(file, tmp_path)
    first, _ = said(drafted, 1)
    ban = {"logit_bias": {first[5].piece[0]: -100.0}}
    reply, _ = said(drafted, 1, **ban)
    assert reply != first
    assert_same_but_for_near_ties(reply, said(plain, 1, **ban)[0])


def test_a_reply_with_a_seed_neither_draws_on_others_nor_is_kept(file, tmp_path):
    bench, seeded = started(file, tmp_path), {"sampling": Sampling(temperature=0, seed=1)}
    steps = [said(bench, 1, **fields)[1] for fields in (seeded, {}, seeded)]
    assert min(steps) > LENGTH / 2


def test_they_outlast_a_restart_privately_and_go_with_the_cache(file, tmp_path):
    said(first := started(file, tmp_path), 1)
    first.engine.close()
    [saved] = tmp_path.rglob("replies")
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600

    second = started(file, tmp_path)
    assert said(second, 1)[1] < LENGTH / 4
    second.engine.forget()
    said(second, 2)
    assert said(second, 1)[1] > LENGTH / 2


def test_those_on_their_way_to_the_disk_do_not_outlive_a_clearing(file, tmp_path, monkeypatch):
    writing, cleared, record = threading.Event(), threading.Event(), DiskCache.record_replies

    def slowly(disk, replies):
        writing.set()
        cleared.wait(60)
        record(disk, replies)

    monkeypatch.setattr(DiskCache, "record_replies", slowly)
    said(bench := started(file, tmp_path), 1)
    bench.engine.settle()
    assert writing.wait(60)
    bench.engine.forget()
    cleared.set()
    bench.engine.close()
    assert not list(tmp_path.rglob("replies"))


@pytest.mark.parametrize("limit", [{"enabled": False, "quota": 0}, {"quota": 0}, {"daily": 0}])
def test_what_keeps_prompts_off_the_disk_keeps_replies_off_it(file, tmp_path, limit):
    bench = started(file, tmp_path, **limit)
    steps = [said(bench, 1)[1] for _ in range(2)]
    bench.engine.close()
    assert not list(tmp_path.rglob("replies"))
    assert (steps[1] < LENGTH / 4) == limit.get("enabled", True)


def test_the_history_is_bounded_and_keeps_what_comes_again():
    history = ReplyHistory()
    for number in range(1000):
        history.add(text(number, 500), text(-number, 500))
        history.add(HOUSE, [1, 2, 3])
    assert sum(len(it.prompt + it.reply) for it in history.replies) < 40_000
    assert history.draft(HOUSE) == [1, 2, 3] and history.draft(text(1, 500)) == []


def test_a_draft_stops_where_earlier_replies_part():
    history = ReplyHistory()
    for ending in (7, 8, 9):
        history.add([*text(ending, 9), 1, 1, 1, 1, 1], [2, 3, 4, ending, 5])
    assert history.draft([0, 1, 1, 1, 1, 1]) == [2, 3, 4]


TOKENS = st.lists(st.integers(0, 2), min_size=1, max_size=12)


@given(st.lists(st.tuples(TOKENS, TOKENS), max_size=5), TOKENS)
def test_a_draft_is_part_of_a_reply_and_never_of_a_prompt(exchanges, tokens):
    history = ReplyHistory()
    for prompt, reply in exchanges:
        history.add(prompt, reply)
    draft = bytes(history.draft(tokens))
    assert not draft or any(draft in bytes(reply) for _, reply in exchanges)
