"""`make run`: serve, and on first use show one real answer and the way into the panel."""

import json
import os
import signal
import subprocess
import sys
import time

from appliance.api.admin.access_views import LinkView, LoginState
from appliance.cli.client import Client
from appliance.errors import RocklingError
from appliance.home import Home

STARTER = "smollm2-135m-instruct"
QUESTION = "What is the capital of France?"
ROCKLING = [sys.executable, "-m", "appliance"]


def wait_until_listening(daemon: subprocess.Popen[bytes], home: Home, launched: float) -> str:
    """The daemon writes its address into the lock file once it holds the port."""
    while daemon.poll() is None:
        if home.lock.exists() and home.lock.stat().st_mtime >= launched and home.token.exists():
            return home.lock.read_text()
        time.sleep(0.1)
    sys.exit(daemon.returncode)


def introduce(url: str) -> None:
    os.environ["ROCKLING_URL"] = url
    listing = subprocess.run([*ROCKLING, "list", "--json"], stdout=subprocess.PIPE)
    if listing.returncode == 0 and not json.loads(listing.stdout):
        print(f"\nPulling the starter model, {STARTER}.", flush=True)
        if subprocess.run([*ROCKLING, "pull", STARTER]).returncode == 0:
            print(f"\n>>> {QUESTION}", flush=True)
            subprocess.run([*ROCKLING, "run", STARTER, QUESTION])
    print(f"\nThe panel is at {url}/admin")
    try:
        if not Client().admin("GET", "/login", LoginState).has_password:
            print(f"Set its password first: {Client().admin('POST', '/link', LinkView).url}")
    except RocklingError as error:
        print(error.message)
    print(f"Point apps at {url}/v1, with the model `default`. Ctrl-C stops Rockling.", flush=True)


def main() -> None:
    launched = time.time() - 0.05  # File times come from a coarser clock.
    daemon = subprocess.Popen([*ROCKLING, "serve"])
    signal.signal(signal.SIGINT, lambda *_: None)  # The daemon hears Ctrl-C itself.
    signal.signal(signal.SIGTERM, lambda *_: daemon.terminate())
    introduce(wait_until_listening(daemon, Home.from_environment(), launched))
    sys.exit(daemon.wait())


if __name__ == "__main__":
    main()
