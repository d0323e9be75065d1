"""The engine step by step, in this process, where the order of events can be fixed."""

import random

import pytest

from appliance.board import soc
from appliance.engines.protocol import Adapter, Sampled, Started
from tests.support.stepping import Bench, assert_same_but_for_near_ties, text
from tests.support.tiny_models import HEADS, write_gguf, write_lora

ARCHITECTURES = ["llama", "mamba", "gemma3"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {name: write_gguf(folder / f"{name}.gguf", name)[0] for name in ARCHITECTURES}


def alone(path, prompt, count=8, **fields):
    bench = Bench(path, parallel=1)
    return bench.tokens[bench.run(prompt, count, **fields)]


def test_several_replies_advance_in_one_step_while_a_prompt_is_read_in_chunks(files):
    bench = Bench(files["llama"])
    short = [bench.submit(text(seed, 4), 50) for seed in range(3)]
    for _ in range(10):  # Until then they are so little work that the prompt would wait.
        bench.step()
    long = bench.submit(text(9, 100))
    for _ in range(4):
        assert sorted(r.job for r in bench.step() if isinstance(r, Sampled)) == short
    assert long in [report.job for report in bench.step()]


def test_a_start_is_reported_before_any_of_the_prompt_is_read(files):
    bench = Bench(files["llama"])
    job = bench.submit([1])
    assert bench.engine.step() == [Started(job, 0)]


def test_apps_that_take_turns_each_find_their_prefix(files):
    bench = Bench(files["llama"], parallel=1)
    for question in (1, 2):
        jobs = [bench.run([*text(app, 150), question, question]) for app in range(5)]
    assert [bench.cached[job] for job in jobs] == [150] * 5


def test_a_cancel_frees_the_engine_and_keeps_the_prompt_work(files):
    bench, prompt = Bench(files["llama"]), text(1, 200)
    job = bench.submit(prompt)
    bench.step(), bench.step()
    bench.engine.cancel(job)
    assert not bench.engine.busy
    bench.run(text(2, 200))
    assert bench.cached[bench.run(prompt)] == 64


def test_requests_with_one_prompt_read_it_once(files):
    bench = Bench(files["llama"], context=512)
    jobs = [bench.submit(text(1, 100)) for _ in range(3)]
    bench.drain()
    assert bench.cached[jobs[0]] == 0
    assert min(bench.cached[job] for job in jobs[1:]) > 64


@pytest.mark.parametrize("cache", [0, 10**7])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_replies_that_outgrow_the_kv_memory_take_turns_and_all_finish(files, architecture, cache):
    bench = Bench(files[architecture], cache=cache)
    jobs = {bench.submit(text(seed, 20), 200): seed for seed in range(4)}
    bench.drain()
    for job, seed in jobs.items():
        expected = alone(files[architecture], text(seed, 20), 200)
        assert_same_but_for_near_ties(bench.tokens[job], expected)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_continued_conversation_is_reused_even_by_a_model_that_cannot_rewind(files, architecture):
    bench, prompt = Bench(files[architecture]), text(1, 60)
    bench.run(prompt, 1)
    bench.run(text(2, 60))
    job = bench.run([*prompt, 7, 8, 9])
    assert bench.cached[job] == 60
    assert_same_but_for_near_ties(bench.tokens[job], alone(files[architecture], [*prompt, 7, 8, 9]))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_sharing_and_cancelling_never_change_a_reply(files, architecture, seed, tmp_path):
    choose, bench, asked = random.Random(seed), Bench(files[architecture], cache=200_000), {}
    adapters = [None]
    if architecture == "llama":
        path = str(write_lora(tmp_path / "lora.gguf", seed=1))
        adapters += [Adapter(path, "", 1.0), Adapter(path, "", 0.5)]
    for _ in range(25):
        prompt = text(choose.randrange(2), choose.choice([1, 30, 31, 90, 150]))
        prompt += text(choose.random(), choose.choice([0, 0, 1, 40]))
        order = {"count": choose.choice([1, 1, 30]), "adapter": choose.choice(adapters)}
        asked[bench.submit(prompt, **order)] = prompt, order
        for _ in range(choose.randrange(12)):
            if bench.engine.busy:
                bench.step()
        if choose.random() < 0.2:
            bench.engine.cancel(cancelled := choose.choice(list(asked)))
            del asked[cancelled]
    bench.drain()
    for job, (prompt, order) in asked.items():
        assert_same_but_for_near_ties(
            bench.tokens[job], alone(files[architecture], prompt, **order)
        )


@pytest.mark.parametrize(
    ("measure", "scores", "expected"),
    [
        ("cpu_capacity", [414] * 4 + [1024, 1024, 1002, 1002], [4, 5, 6, 7]),
        (
            "cpufreq/cpuinfo_max_freq",
            [1800000] * 4 + [2400000, 2400000, 2304000, 2304000],
            [4, 5, 6, 7],
        ),
        ("cpu_capacity", [1024] * 4, [0, 1, 2, 3]),
        ("unreadable", [1, 2], [0, 1]),
    ],
)
def test_the_big_cores_are_found(tmp_path, monkeypatch, measure, scores, expected):
    monkeypatch.setenv("ROCKLING_SYSROOT", str(tmp_path))
    for cpu, score in enumerate(scores):
        path = tmp_path / f"sys/devices/system/cpu/cpu{cpu}/{measure}"
        path.parent.mkdir(parents=True)
        path.write_text(f"{score}\n")
    assert soc.big_cores(set(range(len(scores)))) == expected


@pytest.mark.parametrize("threads", [2, HEADS + 1])
def test_a_reply_does_not_depend_on_the_number_of_threads(tmp_path, monkeypatch, threads):
    """That number follows what other programs do, and a seeded reply must not."""
    monkeypatch.setenv("ROCKLING_SYSROOT", str(tmp_path))  # Where no other program shows.
    file = write_gguf(tmp_path / "m.gguf", "llama", context=2048)[0]
    benches = (Bench(file, context=2048, batch_size=16, threads=count) for count in (1, threads))
    expected, actual = (bench.tokens[bench.run(text(1, 600))] for bench in benches)
    assert actual == expected
