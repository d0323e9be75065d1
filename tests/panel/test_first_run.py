"""From the one-time link to a conversation, with the real starter model."""

import re

import pytest
from playwright.sync_api import expect

from scripts.first_run import STARTER
from tests.support import hub
from tests.support.browser import IN_FIREFOX_TOO, Tab
from tests.support.credentials import PASSWORD, logged_in, new_link
from tests.support.daemon import Daemon, eventually
from tests.support.loopback_hub import Hold, LoopbackHub

pytestmark = IN_FIREFOX_TOO

# Playwright is not shown the bodies of Firefox's requests.
NOTE_THE_CHAT = """() => {
    const send = fetch;
    window.fetch = (url, request) => {
        if (url === "/api/chat") window.chat = JSON.parse(request.body);
        return send(url, request);
    };
}"""


@pytest.fixture(scope="module")
def source():
    files = {path.name: path for path in hub.checkpoint(hub.SMOLLM).iterdir() if path.is_file()}
    with LoopbackHub() as source:
        source.add_repository(hub.SMOLLM, {name: path.read_bytes() for name, path in files.items()})
        yield source


@pytest.fixture(scope="module")
def daemon(browser, source, tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("first-run"), HF_ENDPOINT=source.url) as daemon:
        yield daemon


def test_the_first_run(browser, daemon, source):
    # So little memory that the starter is the one to recommend. The panel's chat needs no key.
    daemon.configure(memory_limit_mb=600, require_keys=True)
    source.fail("model.safetensors", hold := Hold(100_000_000))
    with Tab(browser, daemon) as tab:
        page = tab.page
        page.goto("/")
        tab.shows("No password is set yet")
        tab.open("setup")
        tab.shows("lacks its secret")

        tab.open(f"setup#{new_link(daemon)}")
        tab.field("Password").fill(PASSWORD)
        tab.field("Once more").fill("correct hose")
        tab.press("Set the password")
        tab.shows("The two passwords differ")
        tab.audit()
        tab.field("Once more").fill(PASSWORD)
        page.keyboard.press("Enter")

        expect(tab.region("board")).to_contain_text(re.compile(r"Memory\s*\d+\.\d GB"))
        expect(tab.field("Message")).to_have_count(0)
        tab.press(f"Install {STARTER}")
        tab.shows(re.compile(r"(9\d|10\d)\sMB of 27\d\sMB"))
        tab.audit()
        hold.release()
        expect(tab.field("Message")).to_be_visible()
        daemon.configure(memory_limit_mb=None)
        daemon.set(STARTER, temperature=0)

        tab.press("Send")
        expect(page.locator(".reply .markdown")).to_contain_text("Paris")
        expect(page.locator(".figures")).to_contain_text("tokens/s")
        tab.press("Copy the OpenAI address")
        tab.field("Message").press("ControlOrMeta+V")
        expect(tab.field("Message")).to_have_value(f"{tab.url}/v1")


def test_a_chat_is_stopped_and_goes_on(browser, daemon):
    daemon.run("pull", STARTER)
    daemon.configure(memory_limit_mb=None)
    logged_in(daemon)
    with Tab(browser, daemon) as tab:
        tab.sign_in().open("chat")
        replies = tab.page.locator(".reply")
        tab.unfold("System prompt and sampling")
        tab.field("Temperature").fill("0")
        tab.field("Message").fill("Write a very long story about a fish, in twenty chapters.")
        tab.page.keyboard.press("Enter")
        expect(replies).to_contain_text(re.compile(r"\w+ \w+"))
        tab.press("Stop")
        expect(replies.locator(".figures")).to_have_text("Stopped")
        eventually(lambda: not daemon.get("/requests"))
        assert daemon.get("/activity")[0]["outcome"] == "request_cancelled"

        tab.field("Max tokens").fill("5")
        tab.field("Message").fill("Go on.")
        tab.page.evaluate(NOTE_THE_CHAT)
        tab.press("Send")
        sent = eventually(lambda: tab.page.evaluate("window.chat"))
        roles = [message["role"] for message in sent["messages"]]
        assert roles == ["user", "assistant", "user"]
        expect(replies.last).to_contain_text(re.compile("5 tokens.*cut off at the limit"))
        expect(tab.button("Send")).to_be_visible()
        tab.audit()

        tab.page.reload()
        expect(replies).to_have_count(2)
        tab.press("New chat")
        expect(replies).to_have_count(0)
