"""A browser's tab on a daemon's panel, which notes all that a clean page would not do."""

import os
import shutil
from contextlib import contextmanager

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from appliance.api.http_request import LOGIN_COOKIE
from tests.support.credentials import PASSWORD, logged_in
from tests.support.daemon import eventually

# Unlike localhost, such a name gets no more of the browser than a real board's would.
HOST = "board.lan"
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}

_PATIENCE = 180_000
_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    f"--host-resolver-rules=MAP {HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE localhost",
]

_FIREFOX_PREFERENCES = {
    "network.dns.localDomains": HOST,
    "network.dns.disabled": True,  # For every other name.
    "network.proxy.type": 0,
}

# As a module's `pytestmark`.
IN_FIREFOX_TOO = pytest.mark.parametrize(
    "browser", ["chromium", pytest.param("firefox", marks=pytest.mark.firefox)], indirect=True
)

expect.set_options(timeout=_PATIENCE)


@contextmanager
def chromium(*flags):
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("The panel's tests need `chromium` on the PATH: apt install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*_FLAGS, *flags])


@contextmanager
def firefox():
    """The system's own, which Playwright drives over WebDriver BiDi."""
    if not (path := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.fail("These tests need Firefox on the PATH: apt install firefox-esr")
    with sync_playwright() as playwright:
        yield playwright.firefox.launch(
            channel="moz-firefox", executable_path=path, firefox_user_prefs=_FIREFOX_PREFERENCES
        )


class Tab:
    def __init__(self, browser, daemon, through=None, host=HOST, **options):
        self._daemon = daemon
        self.url = (through or daemon).url.replace("127.0.0.1", host)
        self.context = browser.new_context(base_url=self.url, **options)
        self.context.set_default_timeout(_PATIENCE)
        self.page = self.context.new_page()
        self.problems = []
        self.page.on("console", self._note_message)
        self.page.on("pageerror", lambda error: self.problems.append(str(error)))
        self.page.on("request", self._note_request)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.context.close()
        assert failure or not self.problems, self.problems

    def sign_in(self):
        """Without the form, which has its own test."""
        secret = logged_in(self._daemon, PASSWORD).cookies[LOGIN_COOKIE]
        self.context.add_cookies([{"name": LOGIN_COOKIE, "value": secret, "url": self.url}])
        return self

    def open(self, name):
        self.page.goto(f"/admin/{name}")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.button(name).click()

    def double_tap(self, button, changed):
        """The second tap waits until the page has `changed`, while the page's clock stands still.

        That takes `page.clock.install()` before the page is opened.
        """
        button.hover()
        self.page.clock.pause_at(self.page.evaluate("Date.now()") / 1000 + 4)
        box = button.bounding_box()
        centre = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        self.page.mouse.click(*centre)
        eventually(changed)
        self.page.mouse.click(*centre)
        self.page.clock.resume()

    def confirm(self, verb):
        self.page.get_by_role("dialog").get_by_role("button", name=verb).click()

    def field(self, label):
        return self.page.get_by_label(label, exact=True).filter(visible=True)

    def unfold(self, title):
        self.page.locator("summary", has_text=title).click()

    def region(self, name):
        return self.page.locator(f"[data-live={name}]")

    def shows(self, text):
        expect(self.page.get_by_text(text).filter(visible=True).first).to_be_visible()

    def was_refused(self, status):
        """Chromium reports each 4xx on its console, even one that the page has handled."""
        if self.context.browser.browser_type.name != "chromium":
            return
        self.page.evaluate("0")  # Lets the console's messages arrive.
        others = [problem for problem in self.problems if f"status of {status}" not in problem]
        assert others != self.problems
        self.problems = others

    def forget_the_cut(self):
        """Browsers report each connection that failed."""
        self.page.evaluate("0")
        self.problems = [it for it in self.problems if "net::ERR_" not in it]

    def audit(self):
        violations = Axe().run(self.page).response["violations"]
        grave = [each for each in violations if each["impact"] in ("serious", "critical")]
        assert not [(each["id"], node["html"]) for each in grave for node in each["nodes"]]
        width = self.page.evaluate("document.documentElement.scrollWidth")
        assert width <= self.page.viewport_size["width"], "the page scrolls sideways"

    def _note_message(self, message):
        if message.type == "error":
            self.problems.append(message.text)

    def _note_request(self, request):
        if not request.url.startswith((self.url, "data:", f"blob:{self.url}")):
            self.problems.append(f"an outside request: {request.url}")
