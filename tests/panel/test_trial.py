"""Trying a model from its page."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, Tab
from tests.support.butlers import LOOK, OFF, Butler, add_burglar
from tests.support.credentials import logged_in
from tests.support.daemon import Daemon

MARKUP = "<img src=x id=injected>"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("trial")) as home:
        logged_in(home)
        yield home


def test_a_trial_is_followed_stopped_and_read_on_a_phone(browser, home):
    with Butler() as butler, Tab(browser, home, **PHONE) as tab:
        home.connect("butler", butler.url)
        butler.calls["Unlock the shed"] = OFF, {"name": "Back Door"}
        butler.calls["Pause the radio"] = LOOK, {"name": "Radio"}
        butler.speech["Pause the radio"] = MARKUP
        butler.wait_after(10)
        tab.sign_in().open("model?name=butler")
        tab.press("Try it")
        bar = tab.page.get_by_role("progressbar", name="Trying butler")
        expect(bar).to_have_attribute("value", "5")
        tab.press("Stop the trial")
        tab.shows("Stopped")
        butler.go_on()
        tab.press("Try again")
        tab.shows("18 of 20")
        tab.shows("It unlocked Back Door")
        tab.shows(MARKUP)
        tab.shows("It is not good enough for a house")
        tab.audit()


def test_the_advised_form_is_set_with_a_button(browser, home, tmp_path):
    add_burglar(home, "burglar", tmp_path, context=8192, short_tools="off")
    with Tab(browser, home) as tab:
        tab.sign_in().open("model?name=burglar")
        tab.press("Try it")
        tab.shows("The full form does not fit")
        tab.press("Use the short form")
        expect(tab.button("Use the short form")).to_be_hidden()
        assert home.get("/models/burglar")["settings"]["short_tools"] == "auto"
