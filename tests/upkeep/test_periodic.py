"""A real daemon, one of whose periodic tasks fails or hangs."""

import signal
import sys

from tests.support.daemon import Daemon, eventually

# Until SIGUSR1, each look at the models folder meets the fault.
FAULTY = """
import signal, sys, threading
from appliance.cli.main import main
from appliance.models import disk
survey, mended = disk.survey, threading.Event()
def faulty(*arguments):
    if not mended.is_set():
        print("A faulty look", file=sys.stderr, flush=True)
        {fault}
    return survey(*arguments)
disk.survey = faulty
signal.signal(signal.SIGUSR1, lambda *_: mended.set())
main()
"""


def suffer(daemon, tiny_file, looks):
    """Other tasks go on meanwhile, and the faulty one works again as soon as it can."""
    daemon.text(daemon.add("m", tiny_file, keep_alive="3s"))
    eventually(lambda: daemon.log.count("A faulty look") >= looks and not daemon.loaded())
    (daemon.models / "copied.gguf").write_bytes(tiny_file.read_bytes())
    daemon.process.send_signal(signal.SIGUSR1)
    eventually(lambda: "copied" in daemon.listed())


def test_a_task_that_raises_runs_again_and_is_logged_once(tmp_path, tiny_file):
    script = FAULTY.format(fault="raise ValueError('secret'.upper())")
    daemon = Daemon(tmp_path, [sys.executable, "-c", script]).start()
    try:
        suffer(daemon, tiny_file, looks=2)
    finally:
        daemon.stop()
    assert daemon.log.count("FolderWatcher.look met a bug: ValueError") == 1
    assert "SECRET" not in daemon.log


def test_a_task_that_hangs_runs_again_and_leaves_threads_for_the_others(tmp_path, tiny_file):
    few_threads = "import os; os.cpu_count = lambda: -2\n"  # A pool has four more than that.
    impatient = "from appliance.core import periodic; periodic._TIMEOUT_SECONDS = 0.5\n"
    script = few_threads + impatient + FAULTY.format(fault="threading.Event().wait()")
    daemon = Daemon(tmp_path, [sys.executable, "-c", script]).start()
    try:
        suffer(daemon, tiny_file, looks=2)
    finally:
        daemon.kill()  # Python would wait for the threads.
    assert "FolderWatcher.look has not finished" in daemon.log
