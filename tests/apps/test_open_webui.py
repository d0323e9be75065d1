"""A real Open WebUI is set up by the panel's recipe, and used. `-s` shows its prompts' sizes."""

import html
import re

import pytest
from playwright.sync_api import expect

from tests.apps.open_webui import open_webui
from tests.support import hub, speech
from tests.support.browser import HOST, chromium
from tests.support.daemon import Daemon, eventually

# The first run downloads Open WebUI.
pytestmark = [pytest.mark.apps, pytest.mark.timeout(1800)]

QUESTION = "What is the capital of France?"
NOTES = [
    "The tax return is due in May, and the receipts are in the blue folder. ",
    "The spare key is hidden under the green watering can. ",
    "The car needs new oil every autumn, before the first frost. ",
    "The cat eats at six, and never gets milk. ",
    "The bins go out on Tuesday evening. ",
]


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("board")) as daemon:
        daemon.run("pull", hub.SMOLLM, "--name", "smol", "--quant", "q8_0")
        daemon.run("pull", hub.MINILM, "--name", "minilm")
        daemon.run("pull", hub.MINILM_RERANKER, "--name", "marco")
        daemon.set("smol", context=2048, max_tokens=32, temperature=0)
        speech.equip(daemon)
        yield daemon


@pytest.fixture(scope="module")
def webui(board, tmp_path_factory):
    page = board.http.get("/admin/apps", headers=board.admin.headers).text
    recipe = html.unescape(re.search(r"(?s)<summary>Open WebUI.*?<pre><code>([^<]*)", page)[1])
    variables = dict(line.split("=", 1) for line in recipe.splitlines())
    with open_webui(tmp_path_factory.mktemp("open-webui"), variables) as client:
        yield client


@pytest.fixture(scope="module")
def page(webui):
    """Only a browser's chats get the built-in tools, and the requests for titles and tags."""
    with chromium() as browser:
        page = browser.new_page(base_url=f"http://{HOST}:{webui.base_url.port}")
        page.set_default_timeout(180_000)
        page.goto("/")
        page.get_by_role("button", name="Okay, Let's Go!").click()
        yield page


@pytest.fixture
def requests(board):
    """Gives those that Rockling has answered on a route since the test began."""
    earlier = {it["id"] for it in board.get("/activity")}

    def on(route):
        later = [it for it in board.get("/activity") if it["id"] not in earlier]
        assert not [it for it in later if it["failed"]]
        return [it for it in later if it["route"] == route]

    return on


def ask(page, model):
    page.goto(f"/?model={model}")
    page.locator("#chat-input").fill(QUESTION)
    page.locator("#send-message-button").click()
    return page.locator("#response-content-container")


def test_a_chat_in_the_browser_is_one_short_request(page, requests):
    expect(ask(page, "smol:latest")).to_contain_text("Paris")
    [chat] = eventually(lambda: requests("/api/chat"))
    print(f"By the recipe: {chat['prompt_tokens']} tokens")
    assert chat["prompt_tokens"] < 100


def test_its_built_in_tools_overflow_a_small_context_and_the_user_is_told(webui, page):
    model = {"id": "tooled", "name": "Tooled", "base_model_id": "smol:latest", "params": {}}
    model["meta"] = {"capabilities": {"builtin_tools": True}}
    webui.post("/api/v1/models/create", json=model).raise_for_status()
    ask(page, "tooled")
    told = page.get_by_text("rockling set MODEL context=N").first.inner_text()
    tokens = int(re.search(r"it has (\d+) tokens", told)[1])
    print(f"With built-in tools: {tokens} tokens")
    assert tokens > 4000


def test_a_document_is_embedded_reranked_and_quoted(webui, requests):
    # Each paragraph fills one of its chunks of 1,000 characters.
    text = "\n\n".join(note * (900 // len(note)) for note in NOTES)
    upload = {"file": ("house.txt", text.encode(), "text/plain")}
    file = webui.post("/api/v1/files/?process_in_background=false", files=upload).json()
    assert len(requests("/api/embed")) == len(NOTES)

    asked = {"model": "smol:latest", "stream": False, "files": [{"type": "file", "id": file["id"]}]}
    asked["messages"] = [{"role": "user", "content": "Where is the spare key hidden?"}]
    reply = webui.post("/api/chat/completions", json=asked).raise_for_status().json()
    assert "watering can" in reply["sources"][0]["document"][0]
    assert reply["choices"][0]["message"]["content"] and requests("/v1/rerank")
    [chat] = requests("/api/chat")
    print(f"With a document: {chat['prompt_tokens']} tokens")
    assert chat["prompt_tokens"] > 500


def test_what_it_reads_aloud_is_understood_from_its_microphone(webui, requests):
    voices = webui.get("/api/v1/audio/voices").json()["voices"]
    assert speech.VOICE in [voice["id"] for voice in voices]
    said = {"input": "Please turn on the light in the kitchen.", "voice": "alloy"}
    sound = webui.post("/api/v1/audio/speech", json=said).raise_for_status().content
    recording = {"file": ("a.webm", speech.recoded(sound, "webm", "libopus"), "audio/webm")}
    heard = webui.post("/api/v1/audio/transcriptions", files=recording).raise_for_status().json()
    assert {"light", "kitchen"} <= speech.words_of(heard["text"])
    assert requests("/v1/audio/speech") and requests("/v1/audio/transcriptions")
