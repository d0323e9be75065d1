"""A pause takes the cores from a prefill at once, and costs it nothing."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from appliance.core.children import running_child
from appliance.engines import protocol
from appliance.engines.llamacpp.embedding.engine import EmbeddingEngine
from appliance.engines.llamacpp.step_watch import StepWatch
from appliance.settings.model import NO_BACKEND, Loading, Sampling
from appliance.workers.handle import Messages
from tests.support.stepping import Bench, Interruption, assert_same_but_for_near_ties, text
from tests.support.tiny_models import write_embedder, write_gguf


def threads(*, sleep=True):
    return SimpleNamespace(sleep_when_held_up=sleep, forget_load=lambda: None)


@pytest.mark.parametrize("architecture", ["llama", "mamba"])
def test_a_step_halts_with_its_threads_asleep_and_is_not_lost(tmp_path, architecture):
    path, prompt = write_gguf(tmp_path / "tiny.gguf", architecture)[0], text(1, 200)
    plain, bench = Bench(path, threads=2), Bench(path, threads=2)
    expected, used = plain.tokens[plain.run(prompt)], []

    def rest():
        before = time.process_time()
        time.sleep(0.4)
        used.append(time.process_time() - before)

    bench.engine.watch(Interruption(5, during_pause=rest))
    assert_same_but_for_near_ties(bench.tokens[bench.run(prompt)], expected)
    assert bench.steps == plain.steps
    assert used == [pytest.approx(0, abs=0.1)]


def test_an_embedding_batch_halts_too_and_no_command_aborts_it(tmp_path):
    path, pauses = write_embedder(tmp_path / "embedder.gguf"), []
    engine = EmbeddingEngine(
        protocol.Load("", str(path), "", Loading(context=128), 0, task="embed")
    )

    def embed():
        engine.submit(protocol.Embed(1, ["the kitchen lamp " * 20] * 2, True, None))
        return engine.step()[0].vectors

    expected = embed()
    engine.watch(Interruption(5, command=True, during_pause=lambda: pauses.append(1)))
    assert (embed(), pauses) == (expected, [1])


def test_the_command_that_follows_a_long_pause_still_aborts_the_step(monkeypatch):
    now = [0]
    monkeypatch.setattr(time, "monotonic", lambda: now[-1])
    watch = StepWatch(threads(), NO_BACKEND)
    watch.interrupts = Interruption(0, command=True, during_pause=lambda: now.append(60))
    should_abort = watch.begin(2)
    assert [should_abort(), should_abort()] == [False, True]
    now.append(62)
    assert not should_abort()


@pytest.mark.parametrize(("backend", "sleep"), [("rocket", True), (NO_BACKEND, False)])
def test_a_step_that_holds_the_npu_or_would_spin_is_aborted_instead(backend, sleep):
    watch = StepWatch(threads(sleep=sleep), backend)
    watch.interrupts = Interruption(0, during_pause=lambda: pytest.fail("It halted."))
    assert watch.begin(600)()


def test_a_paused_prefill_gives_signs_of_life_and_takes_commands(endless_file):
    options = Loading(context=200_000, threads=1)
    load = protocol.Load("appliance.engines.llamacpp", str(endless_file), "", options, 0)
    document = protocol.Generate(job=1, prompt=text(1, 150_000), max_tokens=1, sampling=Sampling())

    async def first(child, kind):
        while not (found := [it for it in await child.receive() if isinstance(it, kind)]):
            pass
        return found[0]

    async def converse():
        worker = running_child("appliance.engines.worker", Messages, "m")
        async with asyncio.timeout(120), worker as child:
            child.send(load), child.send(document)
            await first(child, protocol.Started)
            await first(child, protocol.Workload)
            child.send(protocol.Pause(True))
            while (await first(child, protocol.Workload)).computing:
                pass
            assert [await child.receive(), await child.receive()] == [[], []]
            child.send(protocol.Detokenize(2, []))
            assert (await first(child, protocol.Detokenized)).job == 2
            child.send(protocol.Pause(False))
            while not (resumed := await first(child, protocol.Workload)).computing:
                pass
            assert (await first(child, protocol.Workload)).jobs[1] < resumed.jobs[1]

    asyncio.run(converse())
