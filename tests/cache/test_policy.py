"""The cache itself, with states that spell out their tokens in place of a model's."""

import random
import stat
import time
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.engines.prompt_cache import folder, prefix, writer
from appliance.engines.prompt_cache.cache import PromptCache
from appliance.engines.prompt_cache.disk import DiskCache
from appliance.engines.prompt_cache.entry import Demand, Entry
from appliance.engines.prompt_cache.folder import CacheFolder
from appliance.engines.prompt_cache.index import Index
from appliance.engines.prompt_cache.prefix import Prefix, common_length
from appliance.engines.protocol import CacheLimits

LENGTH = 200
SIZE = 8 * (LENGTH + 11)  # Of the state of one prompt with its question.
DAY = 86400

TOKENS = st.lists(st.sampled_from([0, 1, 256, -(2**62)]), min_size=1, max_size=6)
VARIANTS = st.sampled_from([None, "adapter"])


class Worker:
    def __init__(self, home, model="m", *, memory=10, quota=100, daily=1000, identity=1):
        """Sizes are in prompts."""
        self.model, self.folder = (
            home / model,
            CacheFolder(home / "cache", lambda: time.monotonic()),
        )
        self.model.touch()
        self.cache = PromptCache(memory * SIZE, self.model, identity)
        self.cache.allow(CacheLimits(str(self.folder.root), True, quota * SIZE, daily * SIZE))

    def prompt(self, app, variant=None):
        tokens = random.Random(app).choices(range(999), k=LENGTH)
        return Prefix.of(variant, [*tokens, time.monotonic_ns(), *range(9)])

    def found(self, app, variant=None):
        wanted = self.prompt(app, variant)
        if not (saved := self.cache.fetch(wanted)):
            return 0
        assert saved[1][:] == saved[0].key
        return saved[0].usable_for(wanted)

    def ask(self, *apps):
        for app in apps:
            prompt = self.prompt(app)

            def fill(state, key=prompt.key):
                state[:] = key

            self.cache.save(prompt, len(prompt.key), fill, self.cache.note(prompt))
            self.cache._writer.finish()
        return self

    def close(self):
        self.cache.close()
        return self

    def files(self, suffix):
        return sorted(self.folder.root.rglob(f"*{suffix}"))


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0 * DAY]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def naive_common(first, second):
    return sum(first[: n + 1] == second[: n + 1] for n in range(min(len(first), len(second))))


@given(TOKENS, TOKENS)
def test_common_length(first, second):
    assert common_length(first, second) == naive_common(first, second)


@given(st.lists(st.tuples(VARIANTS, TOKENS, st.booleans())), VARIANTS, TOKENS)
def test_the_index_finds_what_a_search_of_everything_would(held, variant, tokens):
    index, shared, usable = Index(), [0], [0]
    for its_variant, its_tokens, rewinds in held:
        index.add(Entry(Prefix.of(its_variant, its_tokens, rewinds=rewinds), 1, Demand(1, 0), 0))
        if its_variant == variant:
            shared.append(length := naive_common(its_tokens, tokens))
            usable.append(length if rewinds or length == len(its_tokens) else 0)
    wanted = Prefix.of(variant, tokens)
    assert (index.best(wanted)[0], index.most_shared(wanted)) == (max(usable), max(shared))


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from("mn"), st.integers(-1, 5)), max_size=25), st.data())
def test_no_history_breaks_a_limit_or_gives_a_wrong_state(tmp_path_factory, history, data):
    home = tmp_path_factory.mktemp("history")
    limits = {name: data.draw(st.integers(0, 5)) for name in ("memory", "quota", "daily")}
    workers = {model: Worker(home, model, **limits) for model in "mn"}
    for model, app in history:
        worker = workers[model]
        if app < 0:
            worker.close()
            workers[model] = Worker(home, model, **limits)
        else:
            worker.ask(app).found(app)
        assert worker.cache.memory.size <= limits["memory"] * SIZE
        assert len(worker.files(".state")) == len(worker.files(".head")) <= limits["quota"]
        assert len(worker.files(".state")) * SIZE <= worker.folder.written_today()
        assert worker.folder.written_today() <= limits["daily"] * SIZE


def test_a_prompt_is_written_once_it_repeats_and_only_once(tmp_path):
    worker = Worker(tmp_path).ask("voice")
    assert not worker.files(".state")
    worker.ask("voice", "voice", "voice")
    assert Worker(tmp_path).found("voice") == LENGTH
    assert worker.close().folder.written_today() == SIZE
    modes = {(it.is_dir(), stat.S_IMODE(it.stat().st_mode)) for it in worker.files("")}
    assert modes == {(True, 0o700), (False, 0o600)}


@pytest.mark.parametrize("ending, copies", [(10, 1), (100, 3)])
def test_an_earlier_copy_of_a_prompt_stays_only_for_a_long_ending(tmp_path, ending, copies):
    cache = Worker(tmp_path).cache
    for question in range(3):
        prompt = Prefix.of(None, [*range(4 * LENGTH), *[question] * ending])
        cache.save(prompt, SIZE, lambda _: None, cache.note(prompt))
    assert len(cache.memory.index) == copies
    assert cache.best(prompt)[0] == len(prompt)


def test_a_prompt_that_comes_again_while_it_is_written_still_reaches_the_disk(
    tmp_path, monkeypatch
):
    worker, draft = Worker(tmp_path).ask("voice"), DiskCache.draft

    def ask_meanwhile(disk, entry):
        prompt = worker.prompt("voice")
        worker.cache.memory.admit(Entry(prompt, SIZE, entry.demand, LENGTH))
        return draft(disk, entry)

    monkeypatch.setattr(DiskCache, "draft", ask_meanwhile)
    worker.cache.note(worker.prompt("voice"))
    worker.cache._writer.finish()
    assert Worker(tmp_path).found("voice") == LENGTH


def test_one_offs_are_written_at_the_end_from_half_the_budget(tmp_path):
    Worker(tmp_path, daily=4).ask("old", "newer", "newest").close()
    worker = Worker(tmp_path, daily=4)
    assert [worker.found(app) >= LENGTH for app in ("old", "newer", "newest")] == [0, 1, 1]
    assert len(worker.ask("voice", "voice").files(".state")) == 3


def test_a_state_that_is_dropped_while_it_is_written_costs_only_what_was(tmp_path, monkeypatch):
    worker = Worker(tmp_path).ask("voice")
    monkeypatch.setattr(writer, "PIECE_BYTES", 100)
    pauses = iter([lambda: None, worker.cache.forget])  # Before the first piece, and after it.
    monkeypatch.setattr(worker.cache._writer.idle, "wait", lambda _: next(pauses)())
    worker.cache.note(worker.prompt("voice"))
    worker.cache._writer.finish()
    assert (worker.folder.written_today(), worker.files(".state")) == (100, [])


def test_the_budget_returns_the_next_day(tmp_path, clock):
    worker = Worker(tmp_path, daily=1).ask("a", "a", "b", "b")
    assert len(worker.files(".state")) == 1
    clock[0] += DAY
    assert len(worker.ask("b").files(".state")) == 2


@pytest.mark.parametrize("limits", [{"memory": 3, "quota": 0}, {"memory": 1, "quota": 2}])
def test_one_off_documents_do_not_push_out_a_voice_prompt(tmp_path, limits):
    worker = Worker(tmp_path, **limits).ask("voice", "voice", *range(30))
    assert worker.found("voice") == LENGTH
    if limits["quota"]:
        for document in range(30, 35):
            Worker(tmp_path, "other", **limits).ask(document).close()
        assert Worker(tmp_path, **limits).found("voice") == LENGTH


def test_nor_do_documents_that_are_asked_about_many_times_in_one_sitting(tmp_path, clock):
    for _ in range(6):
        Worker(tmp_path, quota=2).ask("voice").close()
        clock[0] += 3600
    worker = Worker(tmp_path, quota=2)
    for document in range(5):
        clock[0] += 60
        worker.ask(*[document] * 10)
    worker = Worker(tmp_path, quota=2)
    assert worker.found("voice") == worker.found(4) == LENGTH


def test_a_prompt_that_has_gone_out_of_use_makes_way(tmp_path, clock):
    worker = Worker(tmp_path, memory=1, quota=1)
    for _ in range(10):
        clock[0] += 3600
        worker.ask("retired")
    clock[0] += 30 * DAY
    worker.ask("new", "new")
    assert worker.found("new") == Worker(tmp_path).found("new") == LENGTH


def test_a_state_of_megabytes_comes_back_from_memory_and_from_disk(tmp_path):
    limits = {"memory": 5000, "quota": 5000, "daily": 5000}
    content = random.Random(0).randbytes(3 * 2**20 + 1)
    worker = Worker(tmp_path, **limits)
    prompt = worker.prompt("voice")

    def fill(state):
        state[:] = content

    worker.cache.save(prompt, len(content), fill, LENGTH)
    for holder in (worker.close(), Worker(tmp_path, **limits)):
        assert holder.cache.fetch(prompt)[1][:] == content


def test_a_state_too_large_for_memory_goes_straight_to_disk(tmp_path):
    assert Worker(tmp_path, memory=0).ask("voice", "voice").found("voice") == LENGTH


def test_another_adapter_model_or_engine_is_a_miss(tmp_path):
    worker = Worker(tmp_path).ask("voice", "voice")
    assert worker.found("voice", "adapter") == Worker(tmp_path, "other").found("voice") == 0
    assert Worker(tmp_path, identity=2).found("voice") == 0
    assert not worker.files(".state")


@pytest.mark.parametrize("suffix", [".state", ".head"])
@settings(max_examples=25)
@given(st.sampled_from(["flip", "cut", "extend", "zero", "delete"]), st.floats(0, 0.999))
def test_any_damage_is_a_miss_and_heals(tmp_path_factory, suffix, harm, where):
    home = tmp_path_factory.mktemp("damage")
    [file] = Worker(home).ask("voice", "voice").files(suffix)
    data = bytearray(file.read_bytes())
    place = int(where * len(data))
    flipped = data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]
    harmed = {"flip": flipped, "cut": data[:place], "extend": data + b"0", "zero": bytes(len(data))}
    file.write_bytes(harmed[harm]) if harm in harmed else file.unlink()
    worker = Worker(home)
    assert worker.found("voice") == 0
    assert not worker.files(".state")
    worker.ask("voice", "voice")
    assert Worker(home).found("voice") == LENGTH


def test_a_file_that_killed_its_reader_is_not_offered_again(tmp_path):
    def crash(_path):
        raise SystemExit

    worker = Worker(tmp_path, memory=0).ask("voice", "voice")
    with pytest.raises(SystemExit):
        worker.cache.load(worker.cache.best(worker.prompt("voice"))[1], crash)
    assert Worker(tmp_path).found("voice") == 0


def test_memory_serves_on_where_the_disk_cannot(tmp_path, monkeypatch):
    (tmp_path / "cache").touch()
    assert Worker(tmp_path).ask("voice", "voice").close().found("voice") == LENGTH
    (tmp_path / "cache").unlink()
    monkeypatch.setattr(folder, "_LEFT_FREE", 10**18)
    assert not Worker(tmp_path).ask("voice", "voice").close().files(".state")


def test_nothing_is_written_for_a_model_that_has_been_removed(tmp_path):
    worker = Worker(tmp_path).ask("voice")
    worker.model.unlink()
    assert not worker.ask("voice").close().files("")


def test_a_look_up_is_no_more_work_with_ten_times_the_entries(tmp_path, monkeypatch):
    compare, comparisons, work = prefix._common_cells, [], {}
    monkeypatch.setattr(
        prefix, "_common_cells", lambda *two: comparisons.append(1) or compare(*two)
    )
    for apps in (6, 60):
        worker = Worker(tmp_path, f"m{apps}", memory=200).ask(*range(apps), *range(apps))
        assert len(list(worker.folder.place_of(worker.model).glob("*.state"))) == apps
        for app in range(6):
            comparisons.clear()
            assert worker.cache.note(worker.prompt(app)) == worker.found(app) == LENGTH
            work[apps] = max(work.get(apps, 0), len(comparisons))
    assert 0 < work[60] <= work[6]


def test_memory_stays_flat_with_ten_times_the_apps(tmp_path):
    worker, held = Worker(tmp_path, quota=5, daily=50), []
    tracemalloc.start()
    for apps in (range(33), range(33, 330)):
        worker.ask(*(app for app in apps for _ in range(2)))
        snapshot = tracemalloc.take_snapshot()
        ours = snapshot.filter_traces([tracemalloc.Filter(True, "*/prompt_cache/*")])
        held.append(sum(trace.size for trace in ours.traces))
    tracemalloc.stop()
    assert 0 < held[1] < 1.2 * held[0]


@pytest.mark.parametrize("being_read", [False, True])
def test_a_new_copy_of_a_prompt_takes_the_old_ones_memory_unless_that_is_being_read(
    tmp_path, being_read
):
    cache = PromptCache(2**24, tmp_path / "m", 1)

    def save(question, size):
        def fill(state):
            state[:] = bytes([question]) * size

        cache.save(prompt := Prefix.of(None, [*range(LENGTH), question]), size, fill, LENGTH)
        [held] = cache.memory.index
        return prompt, held.state

    first, old = save(1, 2**21)
    reading = cache.fetch(first)[1] if being_read else b"\1" * 2**21
    _, new = save(2, 2**21 + 5000)
    assert (new is old) != being_read
    assert reading == b"\1" * 2**21
    assert new[:] == b"\2" * (2**21 + 5000)
