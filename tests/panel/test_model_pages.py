"""The Models page and a model's own: what they show is so, and nothing is lost unasked.

The command line and the routes are held to the same, beside each page.
"""

import json
import re
import shutil
import sys

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from appliance.cli.main import rockling
from tests.support.browser import PHONE, Tab
from tests.support.credentials import logged_in
from tests.support.daemon import Daemon, error_of, eventually
from tests.support.foreign_server import ForeignServer, sse
from tests.support.loopback_hub import Hold, LoopbackHub, Status

LISTING, CHAT, COMPLETIONS = "/v1/models", "/v1/chat/completions", "/v1/completions"
AWAKE = {
    LISTING: (200, {"data": [{"id": "m", "kind": "chat"}, {"id": "judge", "kind": "reranking"}]}),
    CHAT: (200, {"choices": []}),
    COMPLETIONS: (200, sse({"choices": [{"text": "Awake.", "finish_reason": "stop"}]})),
}
TERMINAL_WORDS = re.compile(r"rockling [a-z]|--[a-z]|\b[Pp]ull")


@pytest.fixture(scope="module")
def hub():
    with LoopbackHub() as hub:
        yield hub


@pytest.fixture(scope="module")
def board(tmp_path_factory, hub, tiny_file):
    folder = tmp_path_factory.mktemp("model-pages")
    command = [sys.executable, "-m", "tests.support.slow_start", folder / "gate"]
    with Daemon(folder, command, HF_ENDPOINT=hub.url) as board:
        board.gate = folder / "gate"
        board.add("small", tiny_file)
        logged_in(board)
        yield board


@pytest.fixture(scope="module")
def phone(browser, board):
    with Tab(browser, board, **PHONE) as tab:
        yield tab.sign_in()


@pytest.fixture
def tab(phone, board):
    yield phone
    phone.page.goto("about:blank")
    for download in board.get("/downloads"):
        board.admin.delete(f"/downloads/{download['id']}")
    for name in board.listed().keys() - {"small"}:
        board.admin.delete(f"/models/{name}").raise_for_status()
    problems, phone.problems = phone.problems, []
    assert not problems


@pytest.fixture
def server(board, tab):
    """It has `big`, which fails over to `small`."""
    with ForeignServer() as server:
        server.answers = AWAKE
        body = {"name": "big", "url": server.url, "model": "m", "key": "old-key"}
        board.admin.post("/remotes", json=body).raise_for_status()
        board.set("big", failover="small")
        yield server


def told(board, *arguments):
    """All that a command prints. It runs in this process, which spares each a second."""
    return (
        CliRunner(env=board.environment).invoke(rockling, arguments, catch_exceptions=False).output
    )


def pull(board, source, name):
    return board.admin.post("/downloads", json={"source": source, "name": name}).json()["id"]


def asks(tab, question):
    expect(tab.page.get_by_role("dialog")).to_contain_text(question)


def test_a_server_that_refuses_is_failing_until_it_answers(tab, board, server):
    server.answers = dict.fromkeys(AWAKE, (500, {"error": "out of memory"})) | {
        LISTING: AWAKE[LISTING]
    }
    tab.open("models")
    tab.press("Load big")
    expect(tab.page.locator("#toast")).to_contain_text("out of memory")
    tab.was_refused(502)
    row = tab.page.locator("#model-big")
    expect(row.locator(".tag")).to_have_text(["failing"])
    expect(row).to_contain_text("out of memory.” Meanwhile small answers in its place.")
    assert "Meanwhile small answers" in told(board, "set", "big", "pinned=true")
    eventually(lambda: board.loaded().get("big", {}).get("state") == "failing")
    assert "big" not in board.http.get("/api/ps").text

    server.answers = AWAKE
    tab.press("Try again big")
    expect(row.locator(".tag")).to_have_text(["loaded", "pinned"])
    expect(tab.button("Unload big")).to_have_count(0)


def test_apps_requests_show_a_failing_server_but_one_bad_request_does_not(board, server):
    def after_a_request(status):
        server.answers = AWAKE | ({COMPLETIONS: (status, {})} if status else {})
        board.complete("big")
        return tuple(board.listed()["big"][field] for field in ("state", "answered_by"))

    assert after_a_request(400) == after_a_request(400) == ("loaded", None)
    assert after_a_request(400) == ("failing", None)  # Such a refusal is not tried elsewhere.
    assert after_a_request(None) == ("loaded", None)
    assert after_a_request(500) == after_a_request(401) == ("loaded", None)
    assert after_a_request(500) == ("failing", "small")


@pytest.mark.parametrize("status", [500, 503])
def test_only_the_owners_trial_costs_a_token_and_no_reason_quotes_an_app(board, server, status):
    def problem_after_a_request():
        board.complete("big", "my diary")
        assert "diary" not in board.admin.get("/models").text
        return board.listed()["big"]["problem"]

    board.set("big", failover=None)
    server.answers = AWAKE | {
        COMPLETIONS: (status, {"error": "cannot read 'my diary'"}),
        CHAT: (500, {"error": "no credit"}),
    }
    problems = [problem_after_a_request() for _ in range(3)]
    assert "Try the model to hear them" in problems[-1] and not server.count(CHAT)
    board.admin.put("/loaded/big")
    assert "no credit" in board.listed()["big"]["problem"] and server.count(CHAT) == 1
    server.answers = AWAKE
    board.text("big")
    assert board.listed()["big"]["state"] == "loaded"


def test_a_server_that_is_out_of_service_is_asked_why_for_free(board, server):
    server.answers = dict.fromkeys(AWAKE, (503, {"error": "Loading model"}))
    board.set("big", failover=None)
    board.complete("big")
    eventually(lambda: "Loading model" in board.listed()["big"]["problem"])
    assert not server.count(CHAT)


def test_a_remote_model_that_is_not_loaded_does_not_claim_to_be_ready(tab, board, server):
    tab.open("model?name=big")
    expect(tab.page.locator("h1 .tag")).to_have_text(["unchecked"])
    tab.shows("does not know whether its server answers")
    assert "unchecked" in told(board, "list") and not server.count(CHAT)
    assert board.listed()["big"]["state"] == "ready"  # As released.
    tab.press("Load big")
    expect(tab.page.locator("h1 .tag")).to_have_text(["loaded"])
    expect(tab.page.locator("main")).not_to_contain_text("does not know")


def test_a_pinned_model_is_a_finding_while_nothing_answers_for_it(board, server):
    def findings():
        return [it["message"] for it in board.get("/doctor") if it["check"] == "model"]

    board.set("big", pinned=True, failover=None)
    server.answers = AWAKE | {COMPLETIONS: (500, {})}
    error_of(board.complete("big"), 502)
    assert not findings()  # One is a hiccup.
    for _ in range(2):
        board.complete("big")
    board.set("big", failover="small")
    assert board.listed()["big"]["state"] == "failing" and not findings()
    board.set("big", failover=None)
    assert findings() == ["big cannot answer, and no other model does in its place."]
    server.answers = AWAKE
    board.text("big")
    assert not findings()


def test_a_server_that_is_switched_off_is_not_shown_as_loaded(tab, board, server):
    assert board.text("big") == "Awake."
    server.__exit__()
    tab.open("model?name=big")
    expect(tab.page.locator("h1 .tag")).to_have_text(["failing"])
    tab.shows("does not answer")
    expect(tab.page.locator("#stand-in-small")).to_contain_text("answers now")
    assert error_of(board.admin.put("/loaded/big"), 503)["code"] == "unreachable"


def test_a_model_is_loading_until_it_is_ready(tab, board):
    board.admin.delete("/loaded/small")
    tab.open("models")
    board.gate.touch()
    try:
        tab.press("Load small")
        expect(tab.page.locator("#model-small .tag")).to_have_text(["active", "loading"])
    finally:
        board.gate.unlink()
    expect(tab.page.locator("#model-small .tag")).to_have_text(["active", "loaded"])


def test_a_remotes_address_and_key_are_changed(tab, board, server):
    def keys_seen_by(it):
        return {headers["Authorization"] for _, headers, _ in it.asked}

    tab.open("model?name=big")
    with ForeignServer() as moved:
        moved.answers = dict.fromkeys(AWAKE, (401, {}))
        tab.field("The server's address").fill(moved.url)
        tab.press("Connect")
        refusal = tab.page.locator(".field:has([name=key]) .error")
        expect(refusal).to_contain_text("wants a key")
        expect(refusal).not_to_contain_text(TERMINAL_WORDS)
        tab.was_refused(502)
        tab.audit()
        assert keys_seen_by(moved) == {None}

        moved.answers, moved.asked = AWAKE, []
        tab.field("Its key").fill("new-key")
        tab.press("Connect")
        expect(tab.page.locator(".facts")).to_contain_text(moved.url)
        same_server = {"url": f"{moved.url}/v1/chat/completions"}
        board.admin.patch("/remotes/big", json=same_server).raise_for_status()
        assert board.text("big") == "Awake." and keys_seen_by(moved) == {"Bearer new-key"}
        assert (
            "cannot do the work" in board.admin.patch("/remotes/big", json={"model": "judge"}).text
        )
        assert board.get("/models/big")["settings"]["failover"] == ["small"]


def test_connect_asks_before_it_replaces_a_remote(tab, board, server):
    tab.open("models")
    tab.unfold("On another machine")
    form = tab.page.get_by_role("form", name="Connect a remote model")
    for label, text in {
        "The server's address": server.url,
        "Its model": "judge",
        "Name": "Big",
    }.items():
        form.get_by_label(label).fill(text)
    tab.press("Connect")
    asks(tab, re.compile("big is now the chat model m at .* with the reranking model judge"))
    tab.confirm("Cancel")
    expect(form).not_to_have_attribute("aria-busy", "true")
    assert board.listed()["big"]["kind"] == "chat"
    tab.press("Connect")
    tab.confirm("Replace")
    expect(tab.page.locator("#model-big")).to_contain_text("reranking")
    tab.was_refused(409)
    output = told(board, "connect", server.url, "m", "--name", "big")
    assert "in place of the reranking model judge" in output


def test_an_alias_is_not_taken_or_dropped_without_a_word(tab, board, server):
    board.admin.put("/aliases/gpt-4", json={"model": "big"})
    tab.open("model?name=small")
    tab.field("Another name that apps may use").fill("GPT-4")
    tab.press("Add")
    asks(tab, "Apps that ask for gpt-4 now get big")
    assert board.listed()["big"]["aliases"] == ["gpt-4"]
    tab.confirm("Replace")
    tab.was_refused(409)

    expect(tab.page.locator("#alias-gpt-4")).to_be_visible()
    board.set("big", failover="gpt-4")
    tab.page.reload()
    tab.press("Remove gpt-4")
    asks(tab, "big can then no longer fail over to it")
    assert "big can no longer fail over to gpt-4" in told(board, "alias", "rm", "gpt-4")
    board.admin.put("/aliases/gpt-4", json={"model": "small"})
    assert "in place of small" in told(board, "alias", "add", "gpt-4", "big")


def test_failover_is_picked_and_its_loss_is_told(tab, board, server):
    for name, there in {"laptop": "m", "tower": "m", "judge": "judge"}.items():
        board.connect(name, server.url, there)
    tab.open("model?name=big")
    picker = tab.page.locator("#add-failover")
    expect(picker.locator("option")).to_have_text(["Choose a model", "laptop", "tower"])
    picker.select_option(label="laptop")
    tab.press("Add the fail-over")
    tab.press("Move up laptop")
    expect(tab.button("Move up small")).to_be_visible()
    assert board.get("/models/big")["settings"]["failover"] == ["laptop", "small"]

    tab.open("model?name=laptop")
    tab.press("Delete")
    asks(tab, "big can then no longer fail over to it")
    tab.confirm("Delete")
    tab.page.get_by_role("link", name="Manage big").click()
    expect(tab.page.locator("#stand-in-laptop")).to_contain_text("cannot answer")
    assert any("big cannot fail over to laptop" in it["message"] for it in board.get("/doctor"))
    picker.select_option(label="tower")
    tab.press("Add the fail-over")
    expect(tab.page.locator("#stand-in-tower")).to_be_visible()
    tab.press("Remove the fail-over to laptop")
    expect(tab.page.locator("#stand-in-laptop")).to_have_count(0)
    assert "big can no longer fail over to tower" in told(board, "rm", "tower")


def test_a_download_says_that_it_retries_and_asks_before_its_bytes_go(tab, board, hub, tiny_file):
    content = tiny_file.read_bytes()
    hub.add_repository("acme/slow-GGUF", {"slow-F32.gguf": content})
    hub.add_repository("acme/limited", {"limited-F32.gguf": content})
    hub.fail("/api/models/acme/limited", Status(429, {"Retry-After": "9"}), Hold(0))
    hub.fail("slow-F32.gguf", *(Hold(len(content) // 2) for _ in range(10)))
    tab.open("models")
    pull(board, "acme/limited", "limited")
    slow = pull(board, "acme/slow-GGUF", "slow")
    row = tab.region("downloads").get_by_role("listitem").first
    expect(row).to_contain_text(re.compile(r"retrying.*is limiting requests", re.DOTALL))
    tab.press("Cancel limited")

    tab.press("Discard slow")
    asks(tab, re.compile(r"Discard the [\d.]+ \w+ of slow that have arrived\? Pause keeps them"))
    assert board.get(f"/downloads/{slow}")["state"] == "downloading"
    tab.confirm("Discard")
    expect(tab.region("downloads")).to_be_empty()
    again = pull(board, "acme/slow-GGUF", "slow")
    eventually(lambda: board.get(f"/downloads/{again}")["completed"])
    assert "Discarded the" in told(board, "downloads", "cancel", again)


def test_a_missing_model_is_installed_again(tab, board, hub, tiny_file):
    def lose(*names):
        for name in names:
            shutil.rmtree(board.models / name)
        eventually(lambda: all(board.listed()[name]["state"] == "missing" for name in names))

    hub.add_repository("Acme/Lost-GGUF", {"lost-F32.gguf": tiny_file.read_bytes()})
    board.ended(pull(board, "Acme/Lost-GGUF", "lost"))
    board.set("lost", top_k=7)
    board.admin.post("/copies", json={"model": "small", "name": "own"})  # A copy has no source.
    lose("lost", "own")
    tab.open("models")
    expect(tab.region("installed")).not_to_contain_text(TERMINAL_WORDS)
    tab.press("Install again lost")
    expect(tab.button("Load lost")).to_be_visible()
    assert board.get("/models/lost")["settings"]["top_k"] == 7
    lose("lost")
    assert "lost is ready" in told(board, "pull", "lost")

    tab.open("model?name=own")
    tab.field("Its files, from this device").set_input_files(tiny_file)
    tab.press("Upload again")
    expect(tab.button("Load own")).to_be_visible()


def test_a_restore_counts_only_the_models_that_have_arrived(tab, board, hub, server, tiny_file):
    backup = board.get("/backup")
    backup["models"].append({"name": "herb", "sources": ["hf.co/acme/herb"], "aliases": ["gpt-4"]})
    board.admin.delete("/models/big")
    board.admin.put("/aliases/gpt-4", json={"model": "small"})
    tab.open("settings")
    file = {"name": "b.json", "mimeType": "application/json", "buffer": json.dumps(backup).encode()}
    tab.field("Backup file").set_input_files(file)
    tab.press("Restore")
    tab.confirm("Restore")
    report = tab.page.locator("#restored")
    expect(tab.region("downloads").locator(".error")).to_contain_text("acme/herb")
    expect(report).to_contain_text(
        re.compile("Restored in part.* 1 of 3. Not ready yet: big, herb")
    )
    expect(report).to_contain_text("takes the name gpt-4 from small")
    expect(report).not_to_contain_text("being downloaded")
    expect(
        tab.page.locator("#restored, [data-live=downloads]").filter(has_text=TERMINAL_WORDS)
    ).to_have_count(0)
    expect(report.get_by_role("link")).to_have_attribute("href", "/admin/model?name=big")

    tab.press("Discard herb")
    asks(tab, "Discard the backup's settings for herb?")
    tab.confirm("Cancel")

    hub.add_repository("acme/herb", {"herb-F32.gguf": tiny_file.read_bytes()})
    tab.press("Retry herb")
    expect(report).to_contain_text("2 of 3. Not ready yet: big.")


def test_a_restore_tells_of_all_that_it_could_not_bring_in_the_pages_words(tab, board, server):
    backup = board.get("/backup") | {"left_out": ["mqtt_url"]}
    next(it for it in backup["models"] if it["name"] == "small")["settings"]["adapter"] = "poet"
    board.admin.delete("/models/big")
    board.admin.put("/aliases/big", json={"model": "small"})
    answer = board.admin.post("/restore", json=backup, headers={"X-Rockling-Wording": "panel"})
    try:
        notes = " ".join(answer.json()["notes"])
        assert "Set “MQTT URL” again" in notes and "takes the name big from small" in notes
        assert "adapter 'poet', which is not installed" in notes and "rockling " not in notes
        assert [it["name"] for it in answer.json()["pending"]] == ["big", "small"]
        assert board.listed()["small"]["state"] == "failing"
        assert "small adapter=" in error_of(board.complete("small"), 422)["message"]
        tab.open("model?name=small")
        tab.shows("set “Adapter” to (none)")
        tab.unfold("Replying")
        expect(tab.field("Adapter")).to_have_value("poet")
        tab.field("Adapter").select_option(label="(none)")
        tab.press("Save")
        eventually(lambda: not board.listed()["small"]["problem"])
    finally:
        board.set("small", adapter=None)


def test_a_refused_download_names_fields_and_not_options(tab):
    tab.open("models")
    tab.field("Hugging Face repository, Ollama name or URL").fill("qwen3:1.7b")
    tab.field("Quantisation").fill("q8_0")
    tab.press("Download")
    expect(tab.page.locator(".field .error")).to_contain_text("Leave out “Quantisation”")
    tab.was_refused(400)


def test_space_that_the_disk_reserves_is_not_shown_as_used(tab, board):
    tab.open("overview")
    number, unit = tab.page.locator("#tile-disk_used .reading").inner_text().split()
    shown = float(number) * {"MB": 1e6, "GB": 1e9, "TB": 1e12}[unit]
    used = pytest.approx(shutil.disk_usage(board.models).used, rel=0.05)
    assert shown == used and board.get("/status")["disk"]["used"] == used
