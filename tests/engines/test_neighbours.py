"""llama.cpp leaves a core to another program that takes one, and takes it back afterwards."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from threading import Event

import pytest

from bench.processes import busy_loop
from tests.support.daemon import Daemon, eventually
from tests.support.tiny_models import write_embedder

CORES = sorted(os.sched_getaffinity(0))[:2]

pytestmark = pytest.mark.skipif(len(CORES) < 2, reason="there is no core to leave")


@pytest.fixture(autouse=True)
def two_cores():
    """For the daemon, its workers and the busy loop, which inherit them."""
    everywhere = os.sched_getaffinity(0)
    os.sched_setaffinity(0, CORES)
    yield
    os.sched_setaffinity(0, everywhere)


def computing_threads(worker):
    """Those that got a tenth or more of the next half second that the worker spends."""

    def spent():
        return {thread.id: thread.user_time + thread.system_time for thread in worker.threads()}

    before = spent()
    eventually(lambda: sum(spent().values()) > sum(before.values()) + 0.5)
    return sum(seconds - before.get(thread, 0) > 0.05 for thread, seconds in spent().items())


@contextmanager
def repeatedly(action):
    def repeat():
        while not done.is_set():
            action()

    done = Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
    running.result()


@pytest.mark.parametrize("work", ["writing", "reading", "embedding"])
def test_a_real_busy_loop_gets_a_core(daemon, endless_file, tmp_path, work):
    file = write_embedder(tmp_path / "e.gguf") if work == "embedding" else endless_file
    daemon.add("m", file, threads=2)
    numbers = count()

    def ask():
        if work == "writing":
            daemon.text("m", max_tokens=500, ignore_eos=True)
        elif work == "reading":
            daemon.text("m", f"{next(numbers)} " * 1000, max_tokens=1)
        else:
            daemon.openai.embeddings.create(model="m", input=["a b c " * 20] * 200)

    ask()
    with busy_loop(), repeatedly(ask):
        eventually(lambda: computing_threads(daemon.worker("m")) == 1)


def test_the_core_is_taken_back(tmp_path, endless_file):
    """The kernel's counters are a stand-in here, since other tests may keep a real core busy."""
    stat = tmp_path / "root/proc/stat"
    stat.parent.mkdir(parents=True)

    def take_every_core():
        ticks = int(time.monotonic() * os.sysconf("SC_CLK_TCK"))
        lines = [f"cpu{core} {ticks} 0 0 0 0 0 0 0 0 0\n" for core in CORES]
        stat.with_suffix(".new").write_text("".join(lines))
        stat.with_suffix(".new").rename(stat)
        time.sleep(0.02)

    with Daemon(tmp_path, ROCKLING_SYSROOT=tmp_path / "root") as daemon:
        daemon.add("m", endless_file, threads=2)
        daemon.text("m")
        worker = daemon.worker("m")
        with repeatedly(lambda: daemon.text("m", max_tokens=500, ignore_eos=True)):
            eventually(lambda: computing_threads(worker) == 2)
            with repeatedly(take_every_core):
                eventually(lambda: computing_threads(worker) == 1)
            eventually(lambda: computing_threads(worker) == 2)
