"""`make soak`: a long run of mixed requests and faults. It prints the figures for the docs."""

import argparse
import math
import os
import shutil
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from appliance.core.units import MB
from tests.soak.run import KILLS, REQUESTS, WORKER_FAULTS, Soak
from tests.soak.traffic import ANSWERED
from tests.support.clock import Clock
from tests.support.loopback_hub import LoopbackHub
from tests.support.npu import Board


def main():
    parser = argparse.ArgumentParser(prog="make soak ARGS=", description=__doc__)
    parser.add_argument("--size", type=float, default=1, help="1 is the whole; 0.06 is a trial")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    requests, kills, faults = (
        math.ceil(n * options.size) for n in (REQUESTS, KILLS, WORKER_FAULTS)
    )
    calm, troubled = 2 * (requests // 5), requests // 4

    folder, began = Path(tempfile.mkdtemp(prefix="rockling-soak-")), time.monotonic()
    say(f"The daemon's home and log are in {folder}, which a failure leaves in place.")
    clock = Clock(folder)
    with (
        LoopbackHub() as hub,
        Board(folder, "1.3.0", HF_ENDPOINT=hub.url, **clock.variables) as daemon,
    ):
        soak = Soak(daemon, hub, clock, folder, options.seed)
        with closing(soak.traffic):
            say(f"{calm} requests in calm")
            soak.calm(calm)
            say(f"{troubled} requests, with swaps and with killed and frozen workers")
            soak.trouble_workers(troubled, max(3, faults))
            say(f"{requests - calm - troubled} requests, with {kills} kills of the daemon")
            soak.kill_daemon(requests - calm - troubled, kills)
    report(soak, time.monotonic() - began)

    endings = soak.traffic.endings
    assert endings.total() == requests and endings[ANSWERED] > requests / 2, endings
    assert not soak.processes(), "A process has outlived the daemon."
    assert not soak.growth(), f"These have grown: {soak.growth()}"
    shutil.rmtree(folder)
    say("The soak has passed.")


def say(text):
    print(text, file=sys.stderr, flush=True)


def report(soak, seconds):
    table(("How a request ended", "Requests"), soak.traffic.endings.most_common())
    table(("What happened", "Times"), soak.events.items())
    table(
        ("Process", "Resident MB", "Descriptors"),
        [
            (
                name,
                f"{a.memory / MB:.1f} to {b.memory / MB:.1f}",
                f"{a.descriptors} to {b.descriptors}",
            )
            for name, (a, b) in soak.footprints.items()
        ],
    )
    print(f"\nIt took {seconds / 60:.1f} minutes, at a load average of {os.getloadavg()[1]:.0f}.")


def table(heads, rows):
    print()
    for row in (heads, ["---"] * len(heads), *rows):
        print("|", " | ".join(map(str, row)), "|")


main()
