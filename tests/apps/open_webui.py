"""A real Open WebUI on loopback, with one user who needs no password."""

import subprocess
from contextlib import contextmanager, suppress

import httpx
import psutil

from bench.processes import environment_with, terminate
from bench.servers.base import free_port
from tests.apps.environments import LEFT_LOOPBACK, python_with
from tests.support.daemon import eventually

VERSION = "0.12.4"

# They run its own embedder and reranker, which Rockling replaces, and weigh gigabytes.
_UNUSED = ("torch", "sentence-transformers", "accelerate")
_OFFLINE = {
    "OFFLINE_MODE": "true",
    "ENABLE_OPENAI_API": "false",  # Its default connection is OpenAI's own.
    "ANONYMIZED_TELEMETRY": "false",
    "SCARF_NO_ANALYTICS": "true",
    "DO_NOT_TRACK": "true",
}
# What `open-webui serve` does, but on the event loop whose connections the audit hook sees.
_SERVE = """if True:
    import sys, uvicorn
    uvicorn.run("open_webui.main:app", host="127.0.0.1", port=int(sys.argv[1]), loop="asyncio")
"""


@contextmanager
def open_webui(folder, variables):
    """Gives a client that is signed in."""
    port, log = free_port(), folder / "output.log"
    own = {"FROM_INIT_PY": "true", "DATA_DIR": str(folder / "data")}
    own |= {"WEBUI_AUTH": "false", "WEBUI_SECRET_KEY": "only for this test" * 2}
    command = [*python_with("open-webui", VERSION, without=_UNUSED), _SERVE, str(port)]
    with log.open("w") as output:
        environment = environment_with(_OFFLINE | own | variables)
        process = psutil.Popen(
            command, env=environment, cwd=folder, stdout=output, stderr=subprocess.STDOUT
        )
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False)

    def is_up():
        assert process.poll() is None, log.read_text()
        with suppress(httpx.ConnectError):
            return client.get("/health").is_success

    try:
        eventually(is_up, 900)
        user = client.post("/api/v1/auths/signin", json={"email": "", "password": ""})
        client.headers["Authorization"] = f"Bearer {user.raise_for_status().json()['token']}"
        yield client
    finally:
        terminate(process)
    assert LEFT_LOOPBACK not in log.read_text()
