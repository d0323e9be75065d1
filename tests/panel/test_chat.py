"""Whatever happens to the page or the network, the chat loses nothing and hides nothing."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.browser import IN_FIREFOX_TOO, Tab
from tests.support.cable import Cable
from tests.support.daemon import eventually
from tests.support.tiny_vision import saved

pytestmark = IN_FIREFOX_TOO


@pytest.fixture
def cable(household):
    with Cable(household) as cable:
        yield cable


@pytest.fixture
def tab(browser, household, cable):
    with Tab(browser, household, through=cable) as tab:
        tab.sign_in().open("chat")
        yield tab


def ask(tab, text):
    tab.field("Message").fill(text)
    tab.press("Send")


def begun(tab):
    reply = tab.page.locator(".reply[aria-busy]")
    expect(reply).to_contain_text(re.compile(r"\S"), use_inner_text=True)


def noise(size, **options):
    pixels = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)
    content = saved(Image.fromarray(pixels), "JPEG", **options)
    return {"name": "photo.jpg", "mimeType": "image/jpeg", "buffer": content}


def test_leaving_amid_a_reply_keeps_the_turn_and_all_that_was_typed(tab):
    tab.unfold("System prompt and sampling")
    ask(tab, "Count.")
    begun(tab)
    tab.field("Message").fill("And then?")
    tab.field("System prompt").fill("Be brief.")  # It still has the focus.
    for leave in (tab.page.reload, lambda: (tab.open("apps"), tab.open("chat"))):
        leave()
        expect(tab.page.locator(".question")).to_have_text("Count.")
        expect(tab.page.locator(".reply .markdown")).not_to_be_empty()
        tab.shows("This reply was broken off")
        expect(tab.field("Message")).to_have_value("And then?")
        expect(tab.page.locator("#chat-system")).to_have_value("Be brief.")
        tab.shows("in use")


def test_a_reply_that_the_network_broke_says_so_and_is_tried_again(tab, cable):
    ask(tab, "Count.")
    begun(tab)
    with cable.cut():
        tab.shows("broken off. The connection broke.")
    tab.page.reload()
    tab.shows("broken off. The connection broke.")
    tab.forget_the_cut()

    tab.unfold("System prompt and sampling")
    tab.field("Max tokens").fill("3")
    tab.field("Temperature").fill("0,0")
    with tab.page.expect_request("**/api/chat"):
        tab.press("Try again")
    expect(tab.page.locator(".figures")).to_contain_text("3 tokens")
    expect(tab.page.locator(".question")).to_have_text("Count.")
    expect(tab.page.locator("#thread")).not_to_contain_text("broken off")


def test_a_double_tap_on_send_does_not_stop_the_reply(tab):
    tab.page.clock.install()
    tab.open("chat")
    tab.field("Message").fill("Count.")
    tab.double_tap(tab.button("Send"), changed=tab.button("Stop").is_visible)
    begun(tab)
    tab.press("Stop")
    expect(tab.page.locator(".figures")).to_have_text("Stopped")


def test_a_refusal_is_in_the_pages_words_and_gives_the_message_back(tab):
    tab.unfold("System prompt and sampling")
    tab.field("Top k").fill("1,5")
    ask(tab, "Count.")
    expect(tab.page.locator(".knobs .error")).to_contain_text("“Top k” cannot be '1,5'")
    expect(tab.field("Message")).to_have_value("Count.")
    tab.was_refused(400)


def test_photos_never_cost_the_conversation(tab):
    ask(tab, "Count.")
    begun(tab)
    tab.press("Stop")
    turned = Image.Exif()
    turned[0x0112] = 6  # As a phone notes that it was held upright.
    photo = noise((2400, 1800), quality=95, exif=turned)
    assert len(photo["buffer"]) > 4_600_000
    pictures = tab.page.locator("#attached img")
    tab.page.locator("#picker").set_input_files(photo)
    expect(pictures).to_have_count(1)
    tab.page.reload()
    content = base64.b64decode(pictures.get_attribute("src").partition(",")[2])
    assert Image.open(io.BytesIO(content)).size == (1200, 1600)

    # More than a browser keeps.
    tab.page.locator("#picker").set_input_files([noise((560, 560), quality=90)] * 16)
    expect(pictures).to_have_count(17)
    tab.field("Message").fill("What are these?")
    tab.page.reload()
    expect(tab.page.locator(".question")).to_have_text("Count.")
    expect(tab.field("Message")).to_have_value("What are these?")
    assert 0 < eventually(pictures.count) < 17
    tab.shows("no room to keep")
