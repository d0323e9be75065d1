"""A real Home Assistant, installed once per machine and driven as its web page drives it."""

import json
import re
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from bench.processes import environment_with, run, terminate
from scripts.llama_cpp_build import CACHE
from tests.support.daemon import eventually

VERSION = "2026.12.2"

_PREFIX = CACHE / "apps" / f"home-assistant-{VERSION}"
_PYTHON = _PREFIX / "bin" / "python"
# With it, Home Assistant turns speech into what a speaker plays.
_FFMPEG = CACHE / "apps" / "ffmpeg"
_SATELLITE = Path(__file__).with_name("home_assistant_satellite.py")
_MAIN = Path(__file__).with_name("home_assistant_main.py")

# Those that the tests set up or that these import, where they have requirements of their own.
_INTEGRATIONS = (
    *("conversation", "llama_cpp", "network", "ollama"),
    *("assist_pipeline", "ffmpeg", "hassio", "tts", "wyoming"),
)

_CONFIGURATION = """\
http:
  server_host: 127.0.0.1
  server_port: {port}
api:
websocket_api:
config:
conversation:
ffmpeg:
  ffmpeg_bin: {ffmpeg}
template:
  - light:
      - name: Porch light
        unique_id: porch
        turn_on: []
        turn_off: []
"""


def install():
    done = _PREFIX / "installed"
    if done.exists() and done.read_text().split() == list(_INTEGRATIONS):
        return
    if not shutil.which("micromamba"):
        pytest.fail(
            "Home Assistant needs Python 3.14, which these tests get from conda-forge. "
            "Put micromamba on the PATH and run them again.",
            pytrace=False,
        )
    if not done.exists():
        _create(_PREFIX, "python=3.14")
    if not (_FFMPEG / "bin/ffmpeg").exists():
        _create(_FFMPEG, "ffmpeg=*=lgpl*")
    pip = [sys.executable, "-m", "uv", "pip", "install", "--python", _PYTHON]
    run([*pip, f"homeassistant=={VERSION}"])
    package = _PREFIX / "lib" / "python3.14" / "site-packages" / "homeassistant"
    manifests = (package / "components" / name / "manifest.json" for name in _INTEGRATIONS)
    pins = [pin for path in manifests for pin in json.loads(path.read_text())["requirements"]]
    run([*pip, "--constraints", package / "package_constraints.txt", *pins])
    done.write_text(" ".join(_INTEGRATIONS))


def _create(prefix, package):
    shutil.rmtree(prefix, ignore_errors=True)
    run(["micromamba", "create", "--yes", "-p", prefix, "-c", "conda-forge", package])


class HomeAssistant:
    def __init__(self, folder):
        self._folder = folder
        self._log = folder / "output.log"

    def __enter__(self):
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        configuration = _CONFIGURATION.format(port=port, ffmpeg=_FFMPEG / "bin/ffmpeg")
        (self._folder / "configuration.yaml").write_text(configuration)
        self._http = httpx.Client(
            base_url=f"http://127.0.0.1:{port}/api", timeout=300, trust_env=False
        )
        with self._log.open("w") as log:
            self._process = psutil.Popen(
                [_PYTHON, "-I", _MAIN, self._folder],
                env=environment_with({}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            eventually(self._is_running, 300)
        except BaseException:
            terminate(self._process)
            raise
        return self

    def __exit__(self, *_):
        terminate(self._process)
        assert not re.search(r"ERROR .*\[homeassistant\.\w|leave loopback", self.log), self.log

    def _is_running(self):
        assert self._process.poll() is None, self.log
        with suppress(FileNotFoundError, httpx.TransportError):
            if token := (self._folder / "token").read_text():
                self._http.headers["Authorization"] = f"Bearer {token}"
                return self.get("/core/state")["state"] == "RUNNING"
        return False

    @property
    def log(self):
        return self._log.read_text()

    def get(self, path):
        return self._checked(self._http.get(path))

    def post(self, path, body):
        return self._checked(self._http.post(path, json=body))

    def _checked(self, response):
        assert response.is_success, f"{response.text}\n{self.log}"
        return response.json()

    def add_integration(self, domain, *forms):
        """Fill in the forms of "Add integration", and return the new entry's id."""
        step = self._fill_in("/config/config_entries/flow", domain, forms)
        assert step["type"] == "create_entry", step
        return step["result"]["entry_id"]

    def add_to_entry(self, entry, kind, form):
        """Fill in "Add conversation agent" or "Add AI task", and return the last step."""
        return self._fill_in("/config/config_entries/subentries/flow", [entry, kind], [form])

    def _fill_in(self, flows, handler, forms):
        step = self.post(flows, {"handler": handler})
        flow = f"{flows}/{step['flow_id']}"
        for form in forms:
            assert step["type"] == "form" and not step["errors"], step
            step = self.post(flow, form)
        if step["type"] == "progress":
            step = eventually(lambda: (now := self.get(flow))["type"] != "progress" and now)
        return step

    def states(self):
        return {state["entity_id"]: state["state"] for state in self.get("/states")}

    def wait_for(self, entity):
        eventually(lambda: self.states().get(entity, "unavailable") != "unavailable")
        return entity

    def assist(self, pipeline, samples, rate):
        """Speak to a new pipeline. Returns each event's data, and the sound of the answer."""
        order = {"pipeline": pipeline, "rate": rate, "url": str(self._http.base_url)}
        command = [_PYTHON, "-I", _SATELLITE, self._folder / "token", json.dumps(order)]
        ended = subprocess.run(command, input=samples, capture_output=True, timeout=300)
        assert ended.returncode == 0, f"{ended.stderr.decode()}\n{self.log}"
        events = json.loads(ended.stdout)
        assert "error" not in events, events
        path = events["tts-end"]["tts_output"]["url"].removeprefix("/api")
        return events, self._http.get(path).raise_for_status().content

    def say(self, agent, text, conversation=None):
        """The spoken answer, and the id under which the conversation goes on."""
        body = {"agent_id": agent, "text": text, "language": "en"}
        if conversation:
            body["conversation_id"] = conversation
        result = self.post("/conversation/process", body)
        assert result["response"]["response_type"] != "error", result
        return result["response"]["speech"]["plain"]["speech"], result["conversation_id"]
