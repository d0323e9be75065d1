"""A real Home Assistant, installed once per machine and driven as its web page drives it."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import click
import httpx
import psutil

from bench.errors import BenchError, UnavailableError
from bench.processes import Command, environment_with, last_lines, run, terminate
from bench.servers.base import free_port
from scripts.llama_cpp_build import CACHE

VERSION = "2026.12.2"

_PREFIX = CACHE / "apps" / f"home-assistant-{VERSION}"
_PYTHON = _PREFIX / "bin" / "python"
# With it, Home Assistant turns speech into what a speaker plays.
_FFMPEG = CACHE / "apps" / "ffmpeg" / "bin" / "ffmpeg"
_INSIDE = Path(__file__).with_name("inside")
_PATIENCE_SECONDS = 300

# Those that are set up or that these import, where they have requirements of their own.
_INTEGRATIONS = (
    *("conversation", "llama_cpp", "network", "ollama"),
    *("assist_pipeline", "ffmpeg", "hassio", "tts", "wyoming"),
    "mqtt",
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
"""

Form = Mapping[str, object]
T = TypeVar("T")


@dataclass(frozen=True)
class Answer:
    speech: str
    conversation: str
    failed: bool


def install() -> None:
    done = _PREFIX / "installed"
    if done.exists() and done.read_text().split() == list(_INTEGRATIONS):
        return
    if not shutil.which("micromamba"):
        raise UnavailableError(
            "Home Assistant needs Python 3.14, which comes from conda-forge. "
            "Put micromamba on the PATH and try again."
        )
    click.echo(f"Installing Home Assistant {VERSION} in {_PREFIX}, once.", err=True)
    if not done.exists():
        _create(_PREFIX, "python=3.14")
    if not _FFMPEG.exists():
        _create(_FFMPEG.parents[1], "ffmpeg=*=lgpl*")
    pip: Command = [sys.executable, "-m", "uv", "pip", "install", "--python", _PYTHON]
    run([*pip, f"homeassistant=={VERSION}"])
    package = _PREFIX / "lib" / "python3.14" / "site-packages" / "homeassistant"
    manifests = (package / "components" / name / "manifest.json" for name in _INTEGRATIONS)
    pins = [pin for path in manifests for pin in json.loads(path.read_text())["requirements"]]
    run([*pip, "--constraints", package / "package_constraints.txt", *pins])
    done.write_text(" ".join(_INTEGRATIONS))


def _create(prefix: Path, package: str) -> None:
    shutil.rmtree(prefix, ignore_errors=True)
    run(["micromamba", "create", "--yes", "-p", prefix, "-c", "conda-forge", package])


class HomeAssistant:
    def __init__(self, folder: Path, configuration: str = "") -> None:
        self._folder = folder
        self._configuration = configuration
        self._log = folder / "output.log"

    def __enter__(self) -> Self:
        self._port = port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        configuration = _CONFIGURATION.format(port=port, ffmpeg=_FFMPEG) + self._configuration
        (self._folder / "configuration.yaml").write_text(configuration)
        (self._folder / "custom_components").symlink_to(_INSIDE / "custom_components")
        # No limit on reading: a slow machine takes many minutes over a cold prompt.
        self._http = httpx.Client(base_url=f"{self.url}/api", timeout=None, trust_env=False)
        self._http.event_hooks["request"].append(lambda _: self._require_port())
        with self._log.open("w") as log:
            self._process = psutil.Popen(
                [str(_PYTHON), "-I", str(_INSIDE / "main.py"), str(self._folder)],
                env=environment_with({}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            self._await("start", self._is_running)
        except BaseException:
            terminate(self._process)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()
        terminate(self._process)

    def _is_running(self) -> bool:
        if self._process.poll() is not None:
            raise self.failure("ended")
        with suppress(FileNotFoundError, httpx.TransportError):
            if (token := (self._folder / "token").read_text()) and self._holds_port():
                self._http.headers["Authorization"] = f"Bearer {token}"
                return bool(self.get("/core/state")["state"] == "RUNNING")
        return False

    def _holds_port(self) -> bool:
        """Another process may take it before Home Assistant does, or after it has stopped."""
        with suppress(psutil.Error):
            return any(
                it.status == psutil.CONN_LISTEN and it.laddr == ("127.0.0.1", self._port)
                for it in self._process.net_connections("tcp4")
            )
        return False

    def _require_port(self) -> None:
        if not self._holds_port():
            raise self.failure(f"no longer listens on port {self._port}")

    def _await(self, what: str, attempt: Callable[[], T]) -> T:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (result := attempt()):
            if time.monotonic() > deadline:
                raise self.failure(f"did not {what}")
            time.sleep(0.1)
        return result

    def failure(self, what: str) -> BenchError:
        return BenchError(f"Home Assistant {what}. Its log ends:\n{last_lines(self.log)}")

    @property
    def log(self) -> str:
        return self._log.read_text()

    def get(self, path: str) -> Any:
        return self._checked(self._http.get(path))

    def post(self, path: str, body: object) -> Any:
        return self._checked(self._http.post(path, json=body))

    def _checked(self, response: httpx.Response) -> Any:
        if not response.is_success:
            raise self.failure(f"answered {response.url.path} with {response.text!r}")
        return response.json()

    def add_integration(self, domain: str, *forms: Form) -> str:
        """Fill in the forms of "Add integration", and return the new entry's id."""
        step = self._fill_in("/config/config_entries/flow", domain, forms)
        return str(step["result"]["entry_id"])

    def add_to_entry(self, entry: str, kind: str, form: Form) -> None:
        """Fill in "Add conversation agent" or "Add AI task"."""
        self._fill_in("/config/config_entries/subentries/flow", [entry, kind], [form])

    def _fill_in(self, flows: str, handler: object, forms: Iterable[Form]) -> Any:
        step = self.post(flows, {"handler": handler})
        flow = f"{flows}/{step['flow_id']}"
        for form in forms:
            if step["type"] != "form" or step["errors"]:
                break
            step = self.post(flow, form)
        if step["type"] == "progress":
            step = self._await(
                "go on", lambda: (now := self.get(flow))["type"] != "progress" and now
            )
        if step["type"] != "create_entry":
            raise self.failure(f"did not add {handler}: {step.get('errors') or step}")
        return step

    def states(self) -> dict[str, str]:
        return {state["entity_id"]: state["state"] for state in self.get("/states")}

    def wait_for(self, entity: str) -> str:
        self._await(
            f"bring up {entity}", lambda: self.states().get(entity, "unavailable") != "unavailable"
        )
        return entity

    def assist(self, pipeline: Form, samples: bytes, rate: int) -> tuple[dict[str, Any], bytes]:
        """Speak to a new pipeline. Returns each event's data, and the sound of the answer."""
        self._require_port()
        order = json.dumps({"pipeline": pipeline, "rate": rate, "url": str(self._http.base_url)})
        command: Command = [_PYTHON, "-I", _INSIDE / "satellite.py", self._folder / "token", order]
        ended = subprocess.run(
            command, input=samples, capture_output=True, timeout=_PATIENCE_SECONDS, check=False
        )
        if ended.returncode or "error" in (events := json.loads(ended.stdout)):
            raise self.failure(f"did not run the pipeline: {ended.stderr or ended.stdout!r}")
        path = events["tts-end"]["tts_output"]["url"].removeprefix("/api")
        return events, self._http.get(path).raise_for_status().content

    def say(
        self, agent: str, text: str, conversation: str | None = None, device: str | None = None
    ) -> Answer:
        body = {"agent_id": agent, "text": text, "language": "en", "device_id": device}
        if conversation:
            body["conversation_id"] = conversation
        result = self.post("/conversation/process", body)
        response = result["response"]
        speech = response["speech"]["plain"]["speech"]
        return Answer(speech, result["conversation_id"], response["response_type"] == "error")
