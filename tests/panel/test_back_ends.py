"""A ggml back end on the panel: listed, chosen, and missed when it fails."""

from playwright.sync_api import expect

from tests.ggml import blas
from tests.support.browser import Tab
from tests.support.credentials import logged_in


def test_a_back_end_is_listed_and_chosen_and_its_failure_is_shown(browser, daemon, tiny_file):
    daemon.add("m", tiny_file)
    logged_in(daemon)
    blas.place(daemon, "NO_DEVICE")
    with Tab(browser, daemon) as tab:
        tab.sign_in().open("settings")
        expect(tab.region("engines")).to_contain_text("installed: blas")
        tab.open("model?name=m")
        tab.unfold("Loading")
        tab.field("Backend").fill("blas")
        tab.press("Save")
        expect(tab.page.locator("#engine .tag")).to_have_text("ggml")
        daemon.text("m")
        tab.shows("The back end blas cannot be used: it cannot reach the NPU")
        tab.open("overview")
        expect(tab.region("health")).to_contain_text("m does not run on its best engine")
