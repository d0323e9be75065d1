"""A real Open WebUI on loopback, with one user who needs no password."""

import socket
from contextlib import contextmanager

import httpx
import psutil

from bench.processes import environment_with, terminate
from tests.apps.environments import LEFT_LOOPBACK, python_with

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
    import socket, sys, uvicorn
    server = uvicorn.Server(uvicorn.Config("open_webui.main:app", loop="asyncio"))
    server.run([socket.socket(fileno=int(sys.argv[1]))])
"""


@contextmanager
def open_webui(folder, variables):
    """Gives a client that is signed in."""
    python, log = python_with("open-webui", VERSION, without=_UNUSED), folder / "output.log"
    own = {"FROM_INIT_PY": "true", "DATA_DIR": str(folder / "data")}
    own |= {"WEBUI_AUTH": "false", "WEBUI_SECRET_KEY": "only for this test" * 2}
    # It takes so long to start that another server could take a port that was merely free.
    with socket.create_server(("127.0.0.1", 0)) as listener, log.open("w") as output:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        process = psutil.Popen(
            [*python, _SERVE, str(listener.fileno())],
            pass_fds=[listener.fileno()],
            env=environment_with(_OFFLINE | own | variables),
            cwd=folder,
            stdout=output,
            stderr=output,
        )
    try:
        with httpx.Client(base_url=url, timeout=900, trust_env=False) as client:
            user = client.post("/api/v1/auths/signin", json={"email": "", "password": ""})
            client.headers["Authorization"] = f"Bearer {user.raise_for_status().json()['token']}"
            yield client
    except httpx.TransportError as error:
        raise AssertionError(log.read_text()) from error
    finally:
        terminate(process)
    assert LEFT_LOOPBACK not in log.read_text()
