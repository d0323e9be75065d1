"""Whatever arrives, the daemon stays under 400 MB, and gives the memory back."""

import base64
import json
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from appliance.api.body_memory import decoded_size
from appliance.core.units import MB
from tests.support.daemon import Daemon, error_of, eventually
from tests.support.tiny_vision import picture, write_vision_model
from tests.support.uploads import CHAT, admitted, answer, chat, head, peak, resident, send

COMMAND = chat(hint="x" * 30_000)


@pytest.fixture(scope="module")
def running(tmp_path_factory, tiny_file):
    with Daemon(tmp_path_factory.mktemp("bodies")) as daemon:
        daemon.add("tiny", tiny_file)
        daemon.http.post(CHAT, content=COMMAND).raise_for_status()
        yield daemon


@pytest.fixture
def served(running):
    running.configure(upload_seconds=300, max_body_mb=None, stall_seconds=None)
    before = resident(running)
    yield running
    assert peak(running) < 400
    eventually(lambda: resident(running) < before + 20)


def test_many_large_bodies_take_turns(served):
    body = chat(hint="x" * 31 * MB)
    with ThreadPoolExecutor(24) as pool:
        replies = pool.map(lambda _: served.http.post(CHAT, content=body), range(24))
        assert {reply.status_code for reply in replies} == {200}


def test_of_many_chunked_bodies_some_are_answered_and_the_rest_told_to_return(served):
    body = chat(hint="x" * 31 * MB)
    with ThreadPoolExecutor(24) as pool:
        replies = pool.map(lambda _: served.http.post(CHAT, content=iter([body])), range(24))
        assert {reply.status_code for reply in replies} - {429} == {200}


def test_small_requests_pass_stalled_and_waiting_uploads(served):
    stalled = [admitted(served, 32 * MB), *(send(served, head(32 * MB)) for _ in range(29))]
    for body in (COMMAND, iter([COMMAND]), chat(hint="x" * 5 * MB)):
        assert served.http.post(CHAT, content=body).status_code == 200
    for connection in stalled:
        connection.close()
    assert served.http.post(CHAT, content=chat(hint="x" * 31 * MB)).status_code == 200


def test_a_body_that_finds_no_room_is_told_when_to_return(served):
    with admitted(served, 32 * MB):
        served.configure(upload_seconds=1)
        body = chat(hint="x" * 20 * MB)
        reply = answer(send(served, head(len(body), "/api/chat", "Connection: close") + body))
    assert (reply.status_code, reply.headers["Retry-After"]) == (429, "10")
    assert "48 MB" in reply.json()["error"] and "max_body_mb" in reply.json()["error"]


def test_a_body_counts_until_its_request_ends(served):
    body = chat(hint="x" * 31 * MB)
    with ThreadPoolExecutor() as pool:
        with served.frozen("tiny"):
            first = pool.submit(served.http.post, CHAT, content=body)
            eventually(lambda: served.get("/requests"))
            served.configure(upload_seconds=2)
            assert "192 MB" in error_of(served.http.post(CHAT, content=body), 429)["message"]
            small = pool.submit(served.http.post, CHAT, content=COMMAND)
            eventually(lambda: len(served.get("/requests")) == 2)
        assert first.result().status_code == small.result().status_code == 200


def test_a_reply_that_is_not_read_counts_until_its_client_is_dropped(served):
    fields = {"model": "tiny", "input": "Hi", "max_output_tokens": 1}
    body = json.dumps(fields | {"metadata": {"echoed": "x" * 31 * MB}}).encode()
    with send(served, head(len(body), "/v1/responses") + body) as deaf:
        assert deaf.recv(12) == b"HTTP/1.1 200"
        served.configure(upload_seconds=2)
        error_of(served.http.post("/v1/responses", content=body), 429)
    served.configure(upload_seconds=300, stall_seconds=3)
    with send(served, head(len(body), "/v1/responses") + body) as deaf:
        assert deaf.recv(12) == b"HTTP/1.1 200"
        assert served.http.post(CHAT, content=chat(hint="x" * 31 * MB)).status_code == 200


def test_orders_for_a_busy_worker_do_not_pile_up(served, tmp_path):
    served.run("import", write_vision_model(tmp_path / "seer")[0].parent, "--name", "seer")
    served.http.post(CHAT, content=chat(model="seer")).raise_for_status()
    photo = base64.b64encode(picture(0).ljust(11 * MB, b"\0")).decode()
    body = chat([{"type": "image_url", "image_url": photo}] * 2, "seer", n=8)
    with served.frozen("seer"):
        for _ in range(2):
            with send(served, head(len(body)) + body):
                eventually(lambda: served.get("/requests"))
                # Chats are rendered in turn, so by this one's end the orders have been made.
                served.http.post(CHAT, content=COMMAND).raise_for_status()
            eventually(lambda: not served.get("/requests"))
    assert served.http.post(CHAT, content=chat(model="seer")).status_code == 200


def test_a_remembered_system_prompt_does_not_keep_the_rest_of_its_request(served, endless_file):
    served.add("roomy", endless_file, context=4096)
    for _ in range(4):
        system = {"role": "system", "content": secrets.token_hex(600)}
        messages = [system, {"role": "user", "content": "Hi"}]
        body = chat(model="roomy", messages=messages, chat_template_kwargs={"a": "x" * 10 * MB})
        assert served.http.post(CHAT, content=body).status_code == 200


@pytest.mark.parametrize("overflow", ["refuse", "trim"])
def test_text_that_swells_when_it_is_joined_is_refused(served, overflow):
    served.set("tiny", overflow=overflow)
    parts = [{"text": "x" * 31 * MB}, {"text": "😀"}]
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": parts}]
    reply = served.http.post(CHAT, content=chat(messages=messages))
    assert error_of(reply, 400)["code"] == "context_length_exceeded"


def calling(arguments):
    call = {"function": {"name": "f", "arguments": arguments}}
    return chat(messages=[{"role": "assistant", "tool_calls": [call]}])


SWELLING = {
    "objects": lambda: b'{"messages": [' + b"{}," * 10 * MB + b"{}]}",
    "numbers": lambda: b'{"hint": [' + b"1.5," * 7 * MB + b"1]}",
    "arguments": lambda: calling('{"a": [' + "{}," * 10 * MB + "1]}"),
    "escaped": lambda: calling('{"a": [' + "@" * MB + "1]}").replace(b"@", rb"\u007b\u007d\u002c"),
    "emoji": lambda: chat("x" * 31 * MB + "😀"),
    "quoted emoji": lambda: chat("x" * 31 * MB + '"@').replace(b"@", rb"\ud83d\ude00"),
}


@pytest.mark.parametrize("shape", SWELLING)
def test_json_that_would_swell_is_refused_undecoded(served, shape):
    message = error_of(served.http.post(CHAT, content=SWELLING[shape]()), 413)["message"]
    assert "180 MB" in message and "max_body_mb" in message


def test_the_owners_routes_share_the_budget(served):
    error_of(served.admin.patch("/config", content=SWELLING["objects"]()), 413)


def test_prose_and_an_emoji_beside_a_large_text_are_not_taken_to_swell(served):
    body = chat("😀", hint="Well, yes: [1], {2}.\n" * 1_400_000)
    assert served.http.post(CHAT, content=body).status_code == 200


@pytest.mark.parametrize("escaped", [rb"\u002B", rb"\u003d"])
def test_base64_as_dotnet_and_gson_escape_it_counts_like_any(escaped):
    body = b'{"image": "data:image/png;base64,%b"}' % ((b"A" * 63 + escaped) * 1000)
    assert decoded_size(bytearray(body)) < 1.01 * decoded_size(bytearray(body.replace(b"\\", b"A")))


def test_the_budget_grows_with_the_body_limit(served):
    served.configure(max_body_mb=64)
    assert served.http.post(CHAT, content=chat(hint="x" * 60 * MB)).status_code == 200
