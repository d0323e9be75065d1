"""The worst moments for a kill. Each brings the daemon to its moment, and holds it there."""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil

from tests.convert.checkpoints import write_checkpoint
from tests.soak.traffic import prose
from tests.support.daemon import eventually
from tests.support.loopback_hub import Hold
from tests.support.tiny_models import write_gguf

_TRIES = 20


class Moments:
    """Each method returns what has to be checked once the daemon runs again."""

    def __init__(self, daemon, hub, belongings, folder, chance):
        self._daemon = daemon
        self._hub = hub
        self._belongings = belongings
        self._folder = folder
        self._chance = chance
        checkpoint = write_checkpoint(folder / "checkpoint")
        self._checkpoint = {path.name: path.read_bytes() for path in checkpoint.iterdir()}
        self._pulls = 0
        name, download = self._pull(self._checkpoint)
        self._installed(name, download, None)
        self._converted = belongings.digest(name)  # What an undisturbed conversion writes.

    def download(self):
        (path,) = write_gguf(self._folder / f"file-{self._pulls}-F32.gguf", seed=self._pulls)
        data = path.read_bytes()
        self._hub.fail(path.name, hold := Hold(self._chance.randrange(1, len(data))))
        name, download = self._pull({path.name: data})
        assert hold.reached.wait(300)

        def check():
            hold.release()
            self._installed(name, download, hashlib.sha256(data).hexdigest())

        return check

    def conversion(self):
        for _ in range(_TRIES):
            name, download = self._pull(self._checkpoint)
            if self._catch_converter(download):
                return lambda: self._installed(name, download, self._converted)
            self._installed(name, download, self._converted)
        raise AssertionError("No conversion was caught in the act.")

    def cache_write(self):
        def unfinished():
            states = self._daemon.home.glob("cache/states/*/*.state")
            return {state for state in states if not state.with_suffix(".head").exists()}

        def repeat(prompt):
            with suppress(httpx.TransportError):
                for ending in ("?", "!"):
                    self._daemon.complete("llama", prompt + ending, max_tokens=400, ignore_eos=True)

        self._daemon.text("llama")
        worker, earlier = self._daemon.worker("llama"), unfinished()
        for _ in range(_TRIES):
            prompt, app = prose(self._chance, 100), ThreadPoolExecutor(1)
            asked = app.submit(repeat, prompt)
            app.shutdown(wait=False)
            if _catch(lambda: unfinished() - earlier, lambda: worker, until=asked.done):
                return lambda: self._belongings.ask(prompt)
        raise AssertionError("No cache write was caught in the act.")

    def _catch_converter(self, download):
        staging = self._daemon.models / ".incoming" / download
        eventually(staging.exists, 300)

        def converter():
            children = psutil.Process(self._daemon.process.pid).children()
            return next(child for child in children if "inspector" in " ".join(child.cmdline()))

        def writing():
            with suppress(OSError):
                return any(staging.glob(".converting-*/*"))

        return _catch(writing, converter, until=lambda: not staging.exists())

    def _pull(self, files):
        self._pulls += 1
        name = f"pulled-{self._pulls}"
        self._hub.add_repository(f"acme/{name}", files)
        answer = self._daemon.admin.post(
            "/downloads", json={"source": f"acme/{name}", "name": name}
        )
        return name, answer.raise_for_status().json()["id"]

    def _installed(self, name, download, digest):
        assert (ended := self._daemon.ended(download))["state"] == "done", ended
        self._belongings.note_model(name, digest)


def _catch(in_the_act, culprit, until):
    """Freeze `culprit()` while `in_the_act()` holds. False if the chance has passed."""
    deadline = time.monotonic() + 300
    while not until():
        assert time.monotonic() < deadline, "The daemon hangs."
        if in_the_act():
            with suppress(psutil.NoSuchProcess, StopIteration):
                (process := culprit()).suspend()
                eventually(lambda: process.status() != psutil.STATUS_RUNNING)
                if in_the_act():
                    return True
                process.resume()
        time.sleep(0.005)
    return False
