"""The soak's three acts: calm, trouble for the workers, and kills of the daemon.

The wall clock steps in all of them.
"""

import random
import signal
from collections import Counter
from contextlib import suppress
from itertools import cycle, islice
from typing import NamedTuple

import psutil

from appliance.core.units import MB
from tests.soak.belongings import Belongings
from tests.soak.moments import Moments
from tests.soak.traffic import ANSWERED, HUNG_UP, REFUSED, Traffic, prose
from tests.support.daemon import eventually
from tests.support.tiny_models import write_embedder, write_gguf

REQUESTS, KILLS, WORKER_FAULTS = 5000, 50, 30
CHAT_MODELS = ("llama", "mamba", "npu")

_MOST_GROWTH = 5 * MB
_HOUR, _TWO_YEARS = 3600, 730 * 86400
# Five, so that each of the three kinds of fault, and of kill, meets them all.
_STEPS = (_TWO_YEARS, -_HOUR, -_TWO_YEARS, -_TWO_YEARS, _TWO_YEARS + _HOUR)


class Footprint(NamedTuple):
    memory: int
    descriptors: int

    @classmethod
    def of(cls, process):
        """The least of a few looks, since chores and connections come and go."""
        looks = [process.num_fds() for _ in range(5) if not psutil.wait_procs([process], 0.2)[0]]
        return cls(process.memory_info().rss, min(looks))


class Soak:
    def __init__(self, daemon, hub, clock, folder, seed):
        self.events = Counter()
        self.footprints = {}
        self.traffic = Traffic(daemon, seed)
        self._daemon = daemon
        self._clock, self._steps = clock, cycle(_STEPS)
        self._chance = random.Random(seed)
        self._belongings = Belongings(daemon)
        for client in (daemon.http, daemon.admin):  # An idle connection would count as a leak.
            client.headers["Connection"] = "close"
        self._install(folder)
        self._moments = Moments(daemon, hub, self._belongings, folder, self._chance)
        self._models = cycle(CHAT_MODELS)
        self._activate_next()

    def calm(self, requests):
        """The first half warms up. Nothing goes wrong here, so nothing may fail."""
        for _ in range(2):
            self.traffic.send(requests // 2)
            self.traffic.wait(leaving=requests // 4)
            self._step_clock()
            self.traffic.wait()
            self._measure("The daemon, in calm", psutil.Process(self._daemon.process.pid))
            self._measure("A worker, in calm", self._daemon.worker("llama"))
        assert set(self.traffic.endings) <= {ANSWERED, HUNG_UP, REFUSED}, self.traffic.endings

    def trouble_workers(self, requests, faults):
        kinds = cycle((self._swap_model, self._kill_worker, self._freeze_worker))
        self._measure_at_rest("The daemon, across worker faults")
        for fault, share in zip(kinds, _shares(requests, faults), strict=False):
            self.traffic.send(share)
            self.traffic.wait(leaving=share // 2)
            self._step_clock()
            fault()
            self.traffic.wait()
        self._measure_at_rest("The daemon, across worker faults")

    def kill_daemon(self, requests, kills):
        daemon, moments, traffic = self._daemon, self._moments, self.traffic
        daemon.admin.put("/active", json={"model": "llama"}).raise_for_status()
        familiar = prose(random.Random(0), 50)
        order = islice(cycle((moments.download, moments.conversion, moments.cache_write)), kills)
        for number, (moment, share) in enumerate(zip(order, _shares(requests, kills), strict=True)):
            traffic.send(share - share // 4, embeds=False)
            traffic.wait()
            check = moment()
            traffic.send(share // 4, embeds=False)
            self._belongings.store_more(number)
            traffic.expect_a_kill()
            assert len(self.processes()) > 1, "No child is there to be orphaned."
            daemon.kill()
            eventually(lambda: not self.processes())
            self.events[f"Kills of the daemon during a {moment.__name__.replace('_', ' ')}"] += 1

            self._step_clock()
            daemon.start()
            self.events["Restarts with a warm disk cache"] += self._belongings.ask(familiar)
            self._step_clock()
            check()
            self._belongings.audit()
            traffic.resume()
        traffic.wait()
        # The prompt is new at the first restart, and reaches the disk once it has come again.
        assert self.events["Restarts with a warm disk cache"] >= kills - 2, self.events
        self._belongings.audit_keys_and_replies()
        assert not any(daemon.models.glob(".incoming/*")), "A download has left files behind."

    def processes(self):
        """All that are alive and descend from a daemon in this home, whoever has adopted them."""
        home = str(self._daemon.home)
        everyone = psutil.process_iter(["environ"])
        return [p for p in everyone if (p.info["environ"] or {}).get("ROCKLING_HOME") == home]

    def growth(self):
        return [
            name
            for name, (first, last) in self.footprints.items()
            if last.memory - first.memory > _MOST_GROWTH or last.descriptors > first.descriptors
        ]

    def _install(self, folder):
        """With too little memory for all the models, so that one has to make way for another."""
        daemon, sizes = self._daemon, {}
        for name in ("llama", "mamba"):
            daemon.add(name, write_gguf(folder / f"{name}.gguf", name, context=4096)[0], threads=1)
        daemon.add("embedder", write_embedder(folder / "embedder.gguf"), threads=1)
        daemon.add_npu("npu", context=4096)
        for name in (*CHAT_MODELS, "embedder"):
            self._belongings.note_model(name)
            daemon.admin.put(f"/loaded/{name}").raise_for_status()
            sizes[name] = daemon.loaded()[name]["memory"]
        daemon.unload_all()
        daemon.configure(memory_limit_mb=(sizes.pop("embedder") + max(sizes.values())) // MB + 10)

    def _activate_next(self):
        self._active = next(self._models)
        self._daemon.admin.put("/active", json={"model": self._active}).raise_for_status()

    def _step_clock(self):
        self._clock.step(seconds := next(self._steps))
        self.events[f"Steps of the clock, {'forward' if seconds > 0 else 'back'}"] += 1

    def _swap_model(self):
        self._activate_next()
        self.events["Swaps of the active model"] += 1

    def _kill_worker(self):
        self._strike(self._chance.choice([signal.SIGKILL, signal.SIGSEGV]))
        self.events["Workers killed"] += 1

    def _freeze_worker(self):
        worker = self._strike(signal.SIGSTOP)
        self._daemon.configure(stall_seconds=3)
        self._daemon.complete(self._active)  # A worker counts as silent only while it owes a reply.
        eventually(lambda: not worker.is_running())
        self._daemon.configure(stall_seconds=None)
        self.events["Workers frozen"] += 1

    def _strike(self, number):
        def struck():
            self._daemon.complete(self._active)
            with suppress(KeyError, psutil.NoSuchProcess):
                if pid := self._daemon.loaded()[self._active]["pid"]:
                    (worker := psutil.Process(pid)).send_signal(number)
                    return worker
            return None

        return eventually(struck, 300)

    def _measure_at_rest(self, name):
        self._daemon.unload_all()
        self._measure(name, psutil.Process(self._daemon.process.pid))

    def _measure(self, name, process):
        self.footprints.setdefault(name, []).append(Footprint.of(process))


def _shares(total, parts):
    return [(total + part) // parts for part in range(parts)]
