"""`make run`: serve, and on first use show one real answer and the way into the panel."""

import os
import signal
import subprocess
import sys
import time

from appliance.api.admin.access_views import LinkView, LoginState
from appliance.cli.client import Client
from appliance.core.errors import RocklingError
from appliance.core.home import Home
from appliance.status.views import ModelSummary

STARTER = "smollm2-135m-instruct"
QUESTION = "What is the capital of France?"
ROCKLING = [sys.executable, "-m", "appliance"]
_COMMAND = ".venv/bin/rockling"
_GET_ONE = f"""Add one in the panel, or in another terminal:
  {_COMMAND} pull {STARTER}
  {_COMMAND} import FILE.gguf    # needs no network"""


def wait_until_listening(daemon: subprocess.Popen[bytes], home: Home, launched: float) -> str:
    """The daemon writes its address into the lock file once it holds the port."""
    while daemon.poll() is None:
        if home.lock.exists() and home.lock.stat().st_mtime >= launched and home.token.exists():
            return home.lock.read_text()
        time.sleep(0.1)
    sys.exit(daemon.returncode)


def _succeeds(*arguments: str) -> bool:
    return subprocess.run([*ROCKLING, *arguments]).returncode == 0


def _try_starter() -> str | None:
    """What went wrong, and what to do about it."""
    print(f"\nPulling the starter model, {STARTER}.", flush=True)
    if not _succeeds("pull", STARTER):
        return f"Rockling has no model yet: the starter's pull failed, as told above. {_GET_ONE}"
    print(f"\n>>> {QUESTION}", flush=True)
    if not _succeeds("run", STARTER, QUESTION):
        return (
            "The starter is installed but gave no answer; the reason and the remedy are above. "
            f"To try again, in another terminal:\n  {_COMMAND} run {STARTER}"
        )
    return None


def introduce(url: str) -> None:
    os.environ["ROCKLING_URL"] = url
    client = Client()
    models = client.admin("GET", "/models", list[ModelSummary])
    trouble = None if models else _try_starter()
    if models and not any(model.active for model in models):
        trouble = f"No chat model is active. `{_COMMAND} use NAME` chooses one. {_GET_ONE}"
    print(f"\nThe panel is at {url}/admin")
    if not client.admin("GET", "/login", LoginState).has_password:
        print(f"Set its password first: {client.admin('POST', '/link', LinkView).url}")
    print("Ctrl-C stops Rockling.")
    print(f"\n{trouble or f'Point apps at {url}/v1, with the model `default`.'}", flush=True)


def main() -> None:
    launched = time.time() - 0.05  # File times come from a coarser clock.
    daemon = subprocess.Popen([*ROCKLING, "serve"])
    signal.signal(signal.SIGINT, lambda *_: None)  # The daemon hears Ctrl-C itself.
    signal.signal(signal.SIGTERM, lambda *_: daemon.terminate())
    try:
        introduce(wait_until_listening(daemon, Home.from_environment(), launched))
    except RocklingError as error:
        print(error.message, flush=True)
    sys.exit(daemon.wait())


if __name__ == "__main__":
    main()
