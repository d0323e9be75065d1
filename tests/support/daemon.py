"""A real daemon in a home of its own, with the ways that users have to reach it."""

import functools
import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import openai
import psutil

from appliance.store.database import Database

ROCKLING = [sys.executable, "-m", "appliance"]


def eventually(condition, seconds=60):
    """The first true result of `condition`. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.03)
    return result


@functools.cache
def _empty_database():
    """Migrated once, which spares each of a hundred daemons a second."""
    with tempfile.TemporaryDirectory() as folder:
        Database(path := Path(folder, "rockling.db")).close()
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA application_id = 0")  # Each home then draws its own.
        return path.read_bytes()


def error_of(response, status):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return error


class Daemon:
    def __init__(self, folder, command=ROCKLING, **variables):
        folder.mkdir(parents=True, exist_ok=True)
        self.home = folder / "home"
        self.models = self.home / "models"
        self.command = command
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("ROCKLING_")}
        self.environment = inherited | {"ROCKLING_HOME": str(self.home)}
        self.environment |= {name: str(value) for name, value in variables.items()}
        self.process = None
        self._log = folder / "daemon.log"

    def __enter__(self):
        if self.command == ROCKLING and not self.home.exists():
            self.home.mkdir(mode=0o700)
            (self.home / "rockling.db").write_bytes(_empty_database())
        return self.start()

    def __exit__(self, *_):
        self.stop()
        bug = re.search(r"(Traceback|met a bug).*(\n.*){0,60}", self.log)
        assert not bug, f"{self._log}: {bug[0]}"

    def start(self, port=0):
        starts = self.log.count("is listening at")
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                [*self.command, "serve", "--port", str(port)], env=self.environment, stderr=log
            )
        eventually(
            lambda: self.log.count("is listening at") > starts or self.process.poll() is not None
        )
        assert self.process.poll() is None, self.log
        self.url = (self.home / "daemon.lock").read_text()
        self.token = (self.home / "admin.token").read_text().strip()
        # It has no TLS, and loading the authorities would take longer than many a test.
        plain = {"timeout": 300, "trust_env": False, "verify": False}
        self.http = httpx.Client(base_url=self.url, **plain)
        self.admin = httpx.Client(
            base_url=f"{self.url}/admin/api",
            headers={"Authorization": f"Bearer {self.token}"},
            **plain,
        )
        self.openai = openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key="dummy",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(verify=False),
        )
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    @property
    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    def spawn(self, *arguments):
        return subprocess.Popen(
            [*self.command, *map(str, arguments)],
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, stdin=""):
        """Run a command that has to succeed, and return what it printed."""
        process = self.spawn(*arguments)
        output, errors = process.communicate(stdin)
        assert process.returncode == 0, errors
        return output

    def refuses(self, *arguments):
        """Run a command that has to fail, and return its message."""
        process = self.spawn(*arguments)
        output, errors = process.communicate()
        assert process.returncode in (1, 2), output
        assert "Traceback" not in errors, errors
        return errors

    def get(self, path):
        return self.admin.get(path).raise_for_status().json()

    def set(self, model, **settings):
        response = self.admin.patch(f"/models/{model}", json={"settings": settings})
        assert response.is_success, response.text

    def configure(self, **settings):
        response = self.admin.patch("/config", json={"settings": settings})
        assert response.is_success, response.text

    def add(self, name, path, **settings):
        """Import one file, without the cost of starting the command line."""
        files = [{"name": path.name, "size": path.stat().st_size}]
        announced = self.admin.post("/imports", json={"name": name, "files": files}).json()
        self.admin.put(f"/downloads/{announced['id']}/content", content=path.read_bytes())
        download = self.ended(announced["id"])
        assert download["state"] == "done", download
        self.set(name, **settings)
        return name

    def connect(self, name, url, model=""):
        response = self.admin.post("/remotes", json={"name": name, "url": url, "model": model})
        assert response.is_success, response.text
        return name

    def ended(self, download_id):
        def end():
            download = self.get(f"/downloads/{download_id}")
            return download["state"] in ("done", "failed", "cancelled") and download

        return eventually(end, 300)

    def listed(self):
        return {model["name"]: model for model in self.get("/models")}

    def loaded(self):
        return {model["name"]: model for model in self.get("/loaded")}

    def worker(self, model):
        return psutil.Process(self.loaded()[model]["pid"])

    @contextmanager
    def frozen(self, model):
        worker = self.worker(model)
        worker.suspend()
        try:
            yield
        finally:
            worker.resume()

    def complete(self, model, prompt="Hello", **fields):
        body = {"model": model, "prompt": prompt, "temperature": 0, "max_tokens": 8} | fields
        return self.http.post("/v1/completions", json=body)

    def text(self, model, prompt="Hello", **fields):
        response = self.complete(model, prompt, **fields)
        assert response.is_success, response.text
        return response.json()["choices"][0]["text"]

    def endless(self, model, prompt="Count:", **fields):
        """A stream that is under way, and has far to go."""
        return Stream(self, {"model": model, "prompt": prompt, "max_tokens": 10**6} | fields)


class Stream:
    def __init__(self, daemon, body):
        body = {"stream": True, "ignore_eos": True, "temperature": 0} | body
        request = daemon.http.build_request("POST", "/v1/completions", json=body)
        self.response = daemon.http.send(request, stream=True)
        assert self.response.is_success, self.response.read()
        self._events = self._read()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.response.close()

    def __iter__(self):
        return self._events

    def __next__(self):
        return next(self._events)

    def _read(self):
        pending = b""
        for chunk in self.response.iter_bytes():
            *events, pending = (pending + chunk).split(b"\n\n")
            yield from (json.loads(event[6:]) for event in events if event.startswith(b"data: {"))
