"""A page shows what is so, and a tap does what its button said."""

import re

import psutil
import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, Tab
from tests.support.cable import Cable
from tests.support.credentials import PASSWORD, logged_in, new_link
from tests.support.daemon import eventually


@pytest.fixture
def tab(browser, household):
    with Tab(browser, household) as tab:
        yield tab.sign_in()
    household.configure(**dict.fromkeys(household.get("/config")))


def catch_up(tab):
    """As when the tab comes to the front, which spares the wait for its next update."""
    tab.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def save(tab, section):
    with tab.page.expect_request(lambda request: request.method == "PATCH") as sent:
        tab.page.get_by_role("form", name=section).get_by_role("button", name="Save").click()
    return sent.value.post_data_json["settings"]


def test_a_switch_that_is_not_saved_says_so_and_is_not_on_after_back(tab):
    tab.open("settings")
    marks = tab.page.get_by_text("not saved").filter(visible=True)
    tab.unfold("Who gets in")
    tab.field("Require keys").check()
    tab.unfold("General")
    tab.field("Memory limit (MB)").fill("4 GB")
    assert save(tab, "General") == {"memory_limit_mb": "4 GB"}
    expect(tab.field("Memory limit (MB)")).to_have_value("4000")
    expect(marks).to_have_count(2)  # The switch and its section.
    tab.press("Discard")
    expect(marks).to_have_count(0)

    tab.field("Require keys").check()
    asked = []
    tab.page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.accept()))
    tab.page.get_by_role("link", name="Apps").click()
    tab.shows("These work without a key")
    tab.page.go_back()
    expect(tab.page.locator("#set-require_keys")).not_to_be_checked()
    assert asked == ["beforeunload"]


def test_a_page_follows_a_change_from_elsewhere_and_does_not_undo_it(tab, household):
    tab.open("settings")
    tab.unfold("Who gets in")
    tab.field("Require keys").check()
    tab.field("Require keys").uncheck()
    household.configure(require_keys=True)
    catch_up(tab)
    expect(tab.field("Require keys")).to_be_checked()
    tab.field("Allowed hosts").fill("a.org; b.org")
    assert list(save(tab, "Who gets in")) == ["allowed_hosts"]
    expect(tab.field("Allowed hosts")).to_have_value("a.org, b.org")

    tab.open("apps")
    tab.shows("Keys are required, so each app needs one")
    tab.unfold("Continue")
    tab.shows("apiKey: KEY")
    household.configure(require_keys=False)
    catch_up(tab)
    tab.shows("These work without a key")


def test_a_frozen_daemons_readings_are_marked_until_it_is_back(tab, household):
    tab.page.clock.install()
    tab.open("overview")
    notice, reading = tab.page.locator("#offline"), tab.page.locator(".reading").first
    daemon = psutil.Process(household.process.pid)
    daemon.suspend()
    try:
        eventually(lambda: tab.page.clock.fast_forward(9000) or notice.is_visible())
        expect(notice).to_contain_text(re.compile(r"is from \d+:\d\d"))
        expect(reading).to_have_css("text-decoration-line", "line-through")
    finally:
        daemon.resume()
    expect(notice).to_be_hidden()
    expect(reading).to_have_css("text-decoration-line", "none")


def test_every_word_of_a_cut_network_goes_once_it_is_back(browser, household):
    with Cable(household) as cable, Tab(browser, household, through=cable) as tab:
        tab.sign_in().open("settings")
        tab.unfold("Limits")
        tab.field("Max tools").fill("12")
        notices = tab.page.get_by_text("Rockling is not answering").filter(visible=True)
        with cable.cut():
            tab.press("Save")
            tab.press("Clear the prompt cache")
            tab.confirm("Clear")
            expect(notices).to_have_count(3)
        expect(notices).to_have_count(0)
        expect(tab.field("Max tools")).to_have_value("12")
        tab.shows("not saved")
        tab.forget_the_cut()


def test_a_double_tap_on_stop_spares_the_next_request(tab, household):
    with household.endless("talker"), household.endless("talker"):
        tab.page.clock.install()
        tab.open("overview")
        stops = tab.page.get_by_role("button", name="Stop the request")
        expect(stops).to_have_count(2)
        second = household.get("/requests")[1]["id"]
        tab.double_tap(stops.first, changed=lambda: stops.count() == 1)
        expect(tab.page.locator("button[aria-busy]")).to_have_count(0)
        assert [request["id"] for request in household.get("/requests")] == [second]


def test_errors_and_remedies_name_the_pages_own_controls(tab, household):
    tab.open("settings")
    tab.unfold("General")
    tab.field("mDNS name").fill("attic pi")
    tab.press("Save")
    expect(tab.page.locator(".setting .error")).to_have_text(
        "“mDNS name” cannot be 'attic pi'. It takes up to 50 letters from a to z, digits and "
        "hyphens between them."
    )
    tab.was_refused(400)
    tab.press("Discard")

    household.set("talker", pinned=True)
    eventually(lambda: household.listed()["talker"]["state"] == "loaded")
    assert "rockling set talker pinned=false" in household.admin.delete("/loaded/talker").text
    refusal = tab.page.evaluate(
        """import(document.querySelector("script").src.replace("panel.js", "api.js"))
        .then(({ api }) => api("DELETE /loaded/talker")).catch((error) => error.message)"""
    )
    household.set("talker", pinned=None)
    assert "press “Unpin”" in refusal
    tab.was_refused(409)


def test_a_phone_shows_trouble_first_readable_charts_and_every_tab(browser, household):
    eventually(lambda: household.get("/history"))
    with Tab(browser, household, **PHONE) as tab:
        tab.sign_in().open("overview")
        finding = tab.page.locator("#health .finding p").first.inner_text().splitlines()[0]
        expect(tab.page.locator("a.brief")).to_be_in_viewport(ratio=1)
        expect(tab.page.locator("a.brief")).to_contain_text(finding)
        tile = tab.page.locator("#tile-temperature")
        expect(tile.locator(".peak")).to_have_text(re.compile(r"peak \d+\s°C at .*\d:\d\d"))
        expect(tile.locator(".scale")).to_have_text("0 to 100 °C")
        expect(tile.locator(".axis time")).to_have_count(2)
        expect(tile.locator(".throttled")).to_be_visible()
        tab.shows("slowed by heat at these times")
        for link in tab.page.get_by_role("navigation", name="Pages").get_by_role("link").all():
            expect(link).to_be_in_viewport(ratio=1)
            box = link.bounding_box()
            assert min(box["width"], box["height"]) >= 44


def test_voice_is_offered_in_norwegian_to_a_browser_in_bokmal(browser, household):
    with Tab(browser, household, locale="nb-NO") as tab:
        tab.sign_in().open("voice")
        expect(tab.field("Language")).to_have_value("no-NO")


def test_a_used_link_shows_no_form(browser, household):
    link = new_link(household)
    logged_in(household)
    with Tab(browser, household) as tab:
        tab.open(f"setup#{link}")
        tab.shows("This link has been used")
        expect(tab.field("Password")).to_have_count(0)
        tab.was_refused(403)


def test_a_new_password_is_asked_twice_and_a_second_tab_goes_on(tab, household):
    second = tab.context.new_page()
    second.route("**/admin/live*", lambda route: None)  # As in a tab that is hidden.
    second.goto("/admin/apps")
    tab.open("settings")
    tab.field("Current password").fill(PASSWORD)
    tab.field("New password").fill(PASSWORD)
    tab.field("Once more").fill("correct hose")
    tab.press("Change")
    tab.shows("The two passwords differ")
    tab.field("Once more").fill(PASSWORD)
    tab.press("Change")
    tab.shows("The password is changed")

    second.get_by_label("App", exact=True).fill("attic")
    second.get_by_role("button", name="Create a key").click()
    expect(second.get_by_role("dialog")).to_contain_text("The key for attic")
    household.admin.delete("/keys/attic").raise_for_status()
