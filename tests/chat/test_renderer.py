"""How long the renderer lives, in a real daemon."""

import http.client
import json
import sys
from contextlib import closing, suppress

import psutil
import pytest

from tests.support.daemon import Daemon, eventually
from tests.support.tiny_models import write_embedder

# It is idle at once, may be frozen for long, and each look at it shows in the log.
WATCHED = """
import sys
from appliance.chat.renderer import client
from appliance.cli.main import main
client._IDLE_SECONDS, client._SECONDS = 0, 120
keep = client.Renderer.keep
async def logged(self, wanted):
    await keep(self, wanted)
    print("Renderer wanted:", wanted, file=sys.stderr, flush=True)
client.Renderer.keep = logged
main()
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, tiny_file):
    folder = tmp_path_factory.mktemp("renderer")
    with Daemon(folder, [sys.executable, "-c", WATCHED]) as daemon:
        daemon.add("m", tiny_file)
        daemon.add("embedder", write_embedder(folder / "embedder.gguf"))
        yield daemon


def renderers(daemon):
    found = []
    for child in psutil.Process(daemon.process.pid).children():
        with suppress(psutil.NoSuchProcess):
            if "appliance.chat.renderer.process" in child.cmdline():
                found.append(child)
    return found


def body(text):
    return {"model": "m", "messages": [{"role": "user", "content": text}], "max_tokens": 1}


def prompt_tokens(daemon, text):
    return daemon.openai.chat.completions.create(**body(text)).usage.prompt_tokens


def test_it_stays_for_as_long_as_a_chat_model_is_loaded(daemon):
    prompt_tokens(daemon, "Hi")
    [renderer] = renderers(daemon)
    looks = daemon.log.count("Renderer wanted: True")
    eventually(lambda: daemon.log.count("Renderer wanted: True") >= looks + 2)
    assert renderers(daemon) == [renderer]

    daemon.openai.embeddings.create(model="embedder", input="hello")
    daemon.admin.delete("/loaded/m").raise_for_status()
    eventually(lambda: not renderers(daemon))
    assert list(daemon.loaded()) == ["embedder"]


def test_a_hang_up_neither_ends_it_nor_gives_the_answer_to_the_next_caller(daemon):
    expected = prompt_tokens(daemon, "Hi")
    [renderer] = renderers(daemon)
    renderer.suspend()
    try:
        with closing(http.client.HTTPConnection(daemon.url.removeprefix("http://"))) as caller:
            request = json.dumps(body("A far longer question than that."))
            caller.request("POST", "/v1/chat/completions", request)
            eventually(lambda: daemon.get("/requests"))
            looks = daemon.log.count("Renderer wanted")  # By then it has long been asked.
            eventually(lambda: daemon.log.count("Renderer wanted") >= looks + 2)
        eventually(lambda: not daemon.get("/requests"))
    finally:
        renderer.resume()
    assert prompt_tokens(daemon, "Hi") == expected
    assert renderers(daemon) == [renderer]


def test_one_that_was_killed_while_idle_is_replaced(daemon):
    expected = prompt_tokens(daemon, "Hi")
    [renderer] = renderers(daemon)
    renderer.kill()
    assert prompt_tokens(daemon, "Hi") == expected
