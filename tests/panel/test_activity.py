"""Activity explains a request."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, Tab
from tests.support.credentials import logged_in
from tests.support.daemon import eventually
from tests.support.foreign_server import ForeignServer
from tests.support.npu import Board
from tests.support.parrot import TOOL_TEMPLATE, write_parrot

MARKUP = "<img src=x id=injected>"
CALL = {"name": "turn_on", "arguments": {}}
ASK = [{"role": "user", "content": f"Lamp on {MARKUP}"}]


def tools(*names):
    return [{"type": "function", "function": {"name": name}} for name in names]


@pytest.fixture(scope="module")
def board(browser, tmp_path_factory, endless_file):
    folder = tmp_path_factory.mktemp("activity")
    with Board(folder, "1.3.0") as board:
        scripts = {"doer": f"<tool_call>\n{json.dumps(CALL)}\n</tool_call>", "talker": "It is on."}
        for name, script in scripts.items():
            board.add(name, write_parrot(folder / f"{name}.gguf", [script], template=TOOL_TEMPLATE))
        board.add("tiny", endless_file, context=100_000, threads=1)
        logged_in(board)
        yield board


@pytest.fixture(scope="module")
def tab(browser, board):
    with Tab(browser, board, **PHONE) as tab:
        yield tab.sign_in()


def row(tab, response):
    return tab.page.locator(f"#recent-{response.headers['x-request-id']}")


def test_a_claim_without_a_call_stands_out(tab, board):
    offer = tools("turn_on", "turn_off")
    call = board.chat("doer", "", messages=ASK, tools=offer)
    made = call.json()["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": made["tool_calls"][0]["id"], "content": "Done."}
    report = board.chat("talker", "", messages=[*ASK, made, result], tools=offer)
    claim = board.chat("talker", "", messages=[*ASK, made, result, *ASK], tools=offer)
    tab.open("activity")
    expect(row(tab, call)).to_contain_text("called turn_on")
    expect(row(tab, report)).to_contain_text("after turn_on")
    expect(tab.region("recent").locator(".tag.warning")).to_have_text(["no tool called"])
    expect(row(tab, claim)).to_contain_text("no tool called")
    expect(row(tab, claim)).to_contain_text("127.0.0.1")
    row(tab, claim).get_by_role("link", name="python-httpx").click()
    tab.shows("turn_on, turn_off")
    tab.shows("Its text was not recorded")


def test_a_recording_is_asked_for_marked_read_and_forgotten(tab, board):
    tab.open("activity")
    tab.press("Record the next few requests")
    tab.confirm("Record")
    tab.shows("Recording the text of the next 10 requests.")
    response = board.chat("doer", "", messages=ASK, tools=tools("turn_on"))
    row(tab, response).get_by_role("link", name="text recorded").click()
    expect(tab.page.locator("#text pre")).to_have_text([ASK[0]["content"], "turn_on {}"])
    tab.audit()
    tab.press("Stop and forget")
    expect(tab.page.locator("#text pre")).to_have_count(0)
    assert board.get("/recording") == {"wanted": 0, "recorded": []}


def test_a_refusal_says_why_and_the_worst_of_them_leave_the_page_light(tab, board):
    weight = """["navigation", "resource"].flatMap(kind => performance.getEntriesByType(kind))
        .reduce((sum, entry) => sum + entry.decodedBodySize, 0)"""
    for number in range(100):
        board.http.get(f"/{number}{'x' * 300}")
    many = tools(*(f"{number}{'t' * 60}" for number in range(200)))
    names = [*(f"{MARKUP}{number}{MARKUP * 8}" for number in range(30)), *["gone"] * 3]
    *responses, repeated, _, _ = [board.chat(name, "Hi", tools=many) for name in names]
    tab.open("activity")
    expect(row(tab, responses[-1])).to_contain_text(f"There is no model '{MARKUP}")
    expect(row(tab, responses[-1]).locator(".failure")).to_have_text("refused")
    expect(row(tab, repeated).locator(".failure")).to_have_text("refused 3 times")
    assert tab.page.evaluate(weight) < 150_000 and not tab.page.locator("#injected").count()
    tab.page.get_by_role("link", name="Older").click()
    expect(row(tab, responses[0])).to_be_visible()


def test_on_the_npu_progress_is_guessed_from_the_models_speed(tab, board):
    board.add_npu("npu", habits={"read_us": 10_000})
    board.reply("npu", "Measure me. " * 4)
    tab.open("activity")
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(board.chat, "npu", "A long story. " * 200)
        tab.page.get_by_text("tokens · about").wait_for()
        bar = tab.page.get_by_role("progressbar")
        first = bar.evaluate("bar => bar.position")
        assert (
            0
            <= first
            < eventually(lambda: (now := bar.evaluate("it => it.position")) > first and now)
        )
        tab.page.get_by_role("button", name="Stop the request").tap()
    expect(row(tab, reading.result())).to_contain_text("stopped by the owner")
    board.worker("npu").kill()  # The runtime would read the prompt to its end.


def test_a_double_tap_on_stop_spares_the_next_request(tab, board):
    tab.page.clock.install()
    with board.endless("tiny"), board.endless("tiny") as second, board.frozen("tiny"):
        tab.open("activity")
        stops = tab.page.get_by_role("button", name="Stop the request")
        expect(stops).to_have_count(2)
        tab.double_tap(stops.first, changed=lambda: stops.count() == 1)
        assert [it["id"] for it in board.get("/requests")] == [
            second.response.headers["x-request-id"]
        ]


def test_an_address_is_entered_tested_and_never_shown(tab, board):
    with ForeignServer() as receiver:
        receiver.answers["/hush"] = 200, {}
        tab.open("settings")
        tab.unfold("MQTT and alerts")
        tab.field("Alert URL").fill(f" {receiver.url}/hush ")
        tab.press("Save")
        tab.press("Send a test alert")
        tab.shows("The receiver has taken it.")
        assert "Rockling: test" in [body["title"] for *_, body in receiver.asked]
        tab.page.reload()
        assert "hush" not in tab.page.content()
        board.configure(alert_url=None)
