"""The owner's daily work, on a pretended board with tiny models."""

import re
from pathlib import Path

import gguf
import pytest
from playwright.sync_api import expect

from appliance.api.panel.routes import PAGES
from appliance.settings import appliance, model
from appliance.settings.declarations import declarations
from tests.support import boards
from tests.support.browser import PHONE, Tab
from tests.support.credentials import PASSWORD, logged_in
from tests.support.daemon import eventually
from tests.support.loopback_hub import Hold, LoopbackHub, Status
from tests.support.npu import Board
from tests.support.parrot import TOOL_TEMPLATE, write_parrot
from tests.support.tiny_models import write_lora

MARKUP = "<img src=x id=injected>\"'"


@pytest.fixture(scope="module")
def source():
    with LoopbackHub() as source:
        yield source


@pytest.fixture(scope="module")
def board(browser, source, tmp_path_factory, tiny_file):
    folder = tmp_path_factory.mktemp("panel")
    board = Board(folder, HF_ENDPOINT=source.url)
    boards.write_tree(folder / "root", boards.RK3588)
    with board:
        board.place("1.3.0")
        board.add("tiny", tiny_file)
        logged_in(board)
        yield board


@pytest.fixture
def tab(browser, board):
    with Tab(browser, board) as tab:
        yield tab.sign_in()


def test_a_pull_is_paused_resumed_and_deleted(tab, board, source, endless_file):
    content = endless_file.read_bytes()
    source.add_repository("acme/fish-GGUF", {"fish-F32.gguf": content})
    source.fail("fish-F32.gguf", Hold(len(content) // 2))
    tab.open("models")
    tab.field("Hugging Face repository, Ollama name or URL").fill(" acme/fish-GGUF ")
    tab.field("Name").fill("fish")
    tab.press("Download")
    bar = tab.page.get_by_role("progressbar", name="Downloading fish")
    expect(bar).to_have_attribute("value", re.compile(r"^[1-9]"))
    assert 0 < bar.evaluate("bar => bar.position") <= 0.5
    tab.press("Pause fish")
    tab.press("Resume fish")
    tab.press("Activate fish")
    expect(tab.page.locator("#model-fish")).to_contain_text("active")
    assert board.listed()["fish"]["active"]

    tab.page.get_by_role("link", name="Manage fish").click()
    tab.press("Delete")
    tab.page.keyboard.press("Escape")
    assert "fish" in board.listed()
    tab.press("Delete")
    tab.confirm("Delete")
    tab.page.wait_for_url("/admin/models")
    assert "fish" not in board.listed()


def test_a_failed_pull_says_why(tab, board, source):
    source.fail("acme/absent", Status(404))
    tab.open("models")
    tab.field("Hugging Face repository, Ollama name or URL").fill("acme/absent")
    tab.press("Download")
    expect(tab.region("downloads").locator(".error")).to_contain_text("acme/absent")
    tab.press("Dismiss absent")
    expect(tab.region("downloads")).to_be_empty()


def test_an_upload_gets_an_alias_a_pin_and_an_adapter(tab, board, endless_file, tmp_path):
    tab.open("models")
    tab.unfold("From this device")
    tab.field("Files").set_input_files(endless_file)
    tab.press("Upload")
    tab.page.get_by_role("link", name="Manage endless").click()
    tab.field("Another name that apps may use").fill(" Acme/GPT:4 ")
    tab.press("Add")
    tab.press("Pin")
    tab.press("Unpin")
    expect(tab.button("Pin")).to_be_visible()
    assert board.text("acme/gpt:4")
    tab.press("Remove acme/gpt:4")
    eventually(lambda: not board.listed()["endless"]["aliases"])
    write_lora(tmp_path / "pirate.gguf", seed=1)
    tab.field("A LoRA adapter's files").set_input_files(tmp_path / "pirate.gguf")
    tab.press("Upload")
    expect(tab.button("Delete endless+pirate")).to_be_visible()
    assert board.text("endless+pirate") != board.text("endless")
    tab.unfold("Replying")
    expect(tab.field("Adapter").locator("option")).to_have_text(["(none)", "pirate"])
    tab.field("Adapter").select_option("pirate")
    tab.press("Save")
    expect(tab.page.locator("#adapter-pirate")).to_contain_text("used by default")


def test_an_engine_is_switched(tab, board, tiny_file):
    board.add("both", tiny_file)
    board.add_npu("both")
    tab.open("model?name=both")
    tab.press("Load both")
    expect(tab.button("Unload both")).to_be_visible()
    assert board.loaded()["both"]["engine"] == "rkllm"
    tab.press("llamacpp")
    expect(tab.button("llamacpp")).to_have_attribute("aria-pressed", "true")
    board.text("both", max_tokens=64, ignore_eos=True)
    assert board.loaded()["both"]["engine"] == "llamacpp"
    expect(tab.page.locator("#engine")).to_contain_text(
        re.compile(r"llamacpp ·.* writes [\d.,]+\stokens/s")
    )


def test_a_model_on_another_machine_is_connected(tab, board):
    tab.open("models")
    tab.unfold("On another machine")
    tab.field("The server's address").fill(board.url)
    tab.field("Its model").fill("tiny")
    tab.page.get_by_role("form", name="Connect a remote model").get_by_label("Name").fill("far")
    tab.press("Connect")
    expect(tab.page.locator("#model-far")).to_contain_text(f"tiny at {board.url}")
    tab.page.get_by_role("link", name="Manage far").click()
    expect(tab.page.locator(".facts")).to_contain_text(board.url)


def test_the_overview_follows_the_board_and_stops_a_request(tab, board, endless_file):
    tab.open("overview")
    npu = tab.page.locator("#tile-npu_load")
    expect(npu).to_contain_text("0% · 45% · 100%")
    load = {f"{boards.DEBUGFS}/load": "NPU load:  Core0: 7%, Core1: 8%, Core2: 9%,"}
    boards.write_tree(board.home.parent / "root", load)
    expect(npu).to_contain_text("7% · 8% · 9%")
    tab.page.get_by_role("link", name="Day").click()
    expect(tab.page.get_by_role("link", name="Day")).to_have_attribute("aria-current", "true")
    expect(npu.get_by_role("img", name=re.compile(r"NPU over the last \d+ min"))).to_be_visible()

    with board.endless(board.add("talker", endless_file, context=200_000)) as stream:
        stop = tab.page.get_by_role("button", name="Stop the request")
        stop.focus()
        row = tab.region("running").get_by_role("listitem").filter(has=stop)
        expect(row).not_to_have_text(row.text_content())
        tab.page.keyboard.press("Enter")  # The update has left the focus where it was.
        tab.shows("Nothing is running")
        assert "owner stopped it" in list(stream)[-1]["error"]["message"]


def test_a_keys_life(tab, board):
    tab.open("apps")
    tab.field("App").fill("kitchen")
    tab.field("Priority").select_option("high")
    tab.press("Create a key")
    secret = tab.page.get_by_role("dialog").locator("code").text_content()
    tab.audit()
    tab.press("Done")
    expect(tab.page.locator("body")).not_to_contain_text(secret)

    def ask():
        body = {"model": "tiny", "prompt": "Hi", "max_tokens": 3}
        return board.http.post("/v1/completions", json=body, headers={"x-api-key": secret})

    tokens = ask().json()["usage"]["total_tokens"]
    row = tab.page.locator("#app-kitchen")
    expect(row).to_contain_text(f"used just now · 1 request · {tokens} tokens")
    expect(tab.button("high")).to_have_attribute("aria-pressed", "true")
    tab.press("low")
    eventually(lambda: board.get("/keys")[0]["priority"] == "low")
    tab.press("Revoke kitchen")
    tab.confirm("Revoke")
    expect(row).to_have_count(0)
    assert ask().status_code == 401
    tab.open("activity")
    expect(tab.region("recent")).to_contain_text("kitchen")


def test_a_settings_error_stands_by_its_field_and_loses_nothing(tab, board):
    tab.open("settings")
    tab.unfold("Limits")
    tab.field("Max tools").fill(" 12 ")
    tab.field("Max choices").fill("many")
    tab.press("Save")
    expect(tab.page.locator(".setting .error")).to_contain_text("It takes 1 to 128")
    expect(tab.field("Max choices")).to_be_focused()
    tab.was_refused(400)
    tab.audit()
    assert board.get("/config")["max_tools"] == 256

    board.configure(max_inputs=9)  # Someone else's change arrives amid the typing.
    expect(tab.field("Max inputs")).to_have_value("9")
    tab.field("Max choices").fill("")
    tab.press("Save")
    tab.shows("Saved.")
    expect(tab.page.locator(".setting .error")).to_have_count(0)
    expect(tab.field("Max choices")).to_have_value("8")
    config = board.get("/config")
    assert (config["max_tools"], config["max_inputs"]) == (12, 9)


def test_a_secret_is_never_shown_and_typing_replaces_it(tab, board):
    board.configure(oidc_client_secret="old-secret")
    tab.open("settings")
    assert "old-secret" not in tab.page.content()
    tab.unfold("Single sign-on")
    tab.field("OIDC client secret").click()
    tab.page.keyboard.type("new-secret")
    expect(tab.field("OIDC client secret")).to_have_value("new-secret")


def test_every_setting_that_applies_has_a_field(tab):
    elsewhere = {"engine", "pinned", "failover", "rkllm_version", "iommu_domain"}
    elsewhere |= {"precision", "low_memory", "device_map"}
    for page, groups in (("settings", appliance.GROUPS), ("model?name=tiny", model.GROUPS)):
        tab.open(page)
        fields = tab.page.locator(".setting [name]").evaluate_all("all => all.map(it => it.name)")
        assert set(fields) == declarations(groups).keys() - elsewhere


def test_a_backup_is_downloaded_and_restored(tab, board):
    board.configure(max_waiting=77)
    tab.open("settings")
    with tab.page.expect_download() as download:
        tab.page.get_by_role("link", name="Download").click()
    backup = download.value.path()
    board.configure(max_waiting=None)
    tab.field("Backup file").set_input_files(backup)
    tab.press("Restore")
    tab.confirm("Restore")
    tab.shows("Restored.")
    assert board.get("/config")["max_waiting"] == 77


def test_the_cache_is_shown_and_cleared(tab, board):
    board.text("tiny", "A long preamble. " * 25)
    board.unload_all()
    tab.open("settings")
    expect(tab.region("cache")).to_contain_text("tiny")
    tab.press("Clear the prompt cache")
    tab.confirm("Clear")
    expect(tab.region("cache")).not_to_contain_text("tiny")
    assert board.get("/cache")["size"] == 0


def test_activity_says_what_defeats_the_cache(tab, board, endless_file):
    board.add("butler", endless_file)
    house = "\n".join(f"Lamp {n} is in the hall." for n in range(40))
    for minute in range(2):
        system = {"role": "system", "content": f"It is 09:4{minute}.\n{house}"}
        board.chat("butler", "", messages=[system, {"role": "user", "content": "Lights out"}])
    tab.open("activity")
    expect(tab.region("recent")).to_contain_text("A clock in line 1")
    expect(tab.page.locator("main")).not_to_contain_text("Lights out")


def test_a_refused_message_comes_back_with_its_image(tab):
    tab.open("chat")
    tab.field("Model").select_option("tiny")
    tab.page.locator("#picker").set_input_files(Path(__file__).parents[2] / "docs/panel.png")
    expect(tab.button("Remove the image")).to_be_visible()
    tab.field("Message").fill("What is this?")
    tab.press("Send")
    expect(tab.page.locator("#thread .error")).to_contain_text("image")
    tab.was_refused(400)
    expect(tab.field("Message")).to_have_value("What is this?")
    tab.press("Remove the image")
    expect(tab.page.locator("#attached img")).to_have_count(0)


def test_a_reply_is_markdown_and_its_markup_stays_text(tab, board, tmp_path):
    answer = ["**Bold** ", MARKUP, " [a](javascript:alert(1))", " ![b](/b.png)", "\n\n|c|\n|-:|\n"]
    pieces = ["<think>", f"Hm {MARKUP}", "</think>", *answer]
    board.add("parrot", write_parrot(tmp_path / "parrot.gguf", pieces, template=TOOL_TEMPLATE))
    tab.open("chat")
    tab.field("Model").select_option("parrot")
    tab.unfold("System prompt and sampling")
    tab.field("Reason first").check()
    tab.field("Message").fill(MARKUP)
    tab.press("Send")
    reply = tab.page.locator(".reply")
    expect(reply.locator("th.right")).to_have_text("c")
    expect(reply.locator("strong")).to_have_text("Bold")
    expect(reply.locator(".markdown")).to_contain_text(MARKUP)
    expect(reply.get_by_text(f"Hm {MARKUP}")).to_be_hidden()
    tab.unfold("Reasoning")
    tab.shows(f"Hm {MARKUP}")
    expect(tab.page.locator("#thread :is(img, [href^=javascript])")).to_have_count(0)
    assert "/markdown" not in board.log


def test_markup_in_names_metadata_and_the_log_stays_text(tab, board, tmp_path):
    board.add_npu("broken", f"E rkllm: {MARKUP}")
    board.http.post(
        "/v1/completions", json={"model": "broken", "prompt": "Hi"}, headers={"User-Agent": "<hr>"}
    )
    board.set("broken", system=f"</textarea>{MARKUP}", trim_prefix=MARKUP)
    writer = gguf.GGUFWriter(board.models / f"{MARKUP}.gguf", MARKUP)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    name = eventually(lambda: next((name for name in board.listed() if "injected" in name), None))
    for page in ("models", f"model?name={name}", f"model?name={MARKUP}", "activity"):
        tab.open(page)
        tab.shows(MARKUP[:23])
        expect(tab.page.locator("#injected, hr")).to_have_count(0)
    tab.open("model?name=broken")
    tab.unfold("Replying")
    expect(tab.field("System")).to_have_value(f"</textarea>{MARKUP}")
    expect(tab.field("Trim prefix")).to_have_value(MARKUP)


def test_the_settings_to_copy_are_those_of_the_manual(tab):
    manual = (Path(__file__).parents[2] / "docs/guide/apps.md").read_text()
    tab.open("apps")
    recipes = tab.page.locator("details pre").all_text_contents()
    assert len(recipes) == 8
    for line in "\n".join(recipes).splitlines():
        assert (
            line.replace(tab.url, "http://192.168.1.50:11434").replace("default", "chat") in manual
        )


@pytest.mark.parametrize("device", [{}, PHONE | {"color_scheme": "dark"}], ids=["desk", "phone"])
def test_every_page_is_light_and_accessible(browser, board, device):
    weight = """["navigation", "resource"].flatMap(kind => performance.getEntriesByType(kind))
        .reduce((sum, entry) => sum + entry.decodedBodySize, 0)"""
    for _ in range(50):  # Fills Activity, with long lines.
        board.complete("tiny", max_tokens=1)
        board.http.get("/" + "x" * 300)
    with Tab(browser, board, **device) as tab:
        tab.sign_in()
        for page in PAGES:
            tab.open(f"{page}?name=tiny")
            assert 20_000 < tab.page.evaluate(weight) < 150_000, page
            tab.page.locator("details").evaluate_all("all => all.forEach(it => it.open = true)")
            tab.audit()


def test_a_login_leads_on_to_its_page_and_ends_while_that_is_open(browser, board):
    with Tab(browser, board) as tab:
        tab.open("activity")
        tab.field("Password").fill("wrong horse")
        tab.press("Sign in")
        expect(tab.page.get_by_role("alert")).to_contain_text("password")
        tab.was_refused(401)
        tab.audit()
        tab.field("Password").fill(PASSWORD)
        tab.press("Sign in")
        tab.page.wait_for_url("/admin/activity")
        tab.open("login?next=//elsewhere.lan")
        assert tab.page.url == f"{tab.url}/admin"

        newest = max(board.get("/logins"), key=lambda login: login["added"])
        board.admin.delete(f"/logins/{newest['id']}").raise_for_status()
        expect(tab.field("Password")).to_be_visible()
        # The stream may have tried once more before the page left.
        tab.problems = [it for it in tab.problems if "status of 401" not in it]


def test_the_page_goes_on_working_after_a_change_of_password(browser, board):
    with Tab(browser, board) as tab:
        tab.sign_in().open("settings")
        tab.field("Current password").fill(PASSWORD)
        tab.field("New password").fill(PASSWORD)
        tab.field("Once more").fill(PASSWORD)
        tab.press("Change")
        expect(tab.region("logins").get_by_role("listitem")).to_have_count(1)
        tab.press("Sign out here")
        expect(tab.field("Password")).to_be_visible()
        assert board.get("/logins") == []
