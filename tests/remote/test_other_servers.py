"""The habits of other makers' servers, and what a broken one sends."""

import asyncio
import json
import socket
import time
from contextlib import aclosing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.core.errors import UnreachableError
from appliance.core.units import MB
from appliance.engines.protocol import RemoteDelta
from appliance.engines.remote import server as transport
from appliance.engines.remote.server import RemoteServer
from appliance.engines.remote.stream import ReplyStream
from tests.support.daemon import error_of, eventually
from tests.support.foreign_server import ForeignServer, delta, sse
from tests.support.house import photo_url

KEY = "sk-very-secret"
CHAT = "/v1/chat/completions"
QUESTION = [{"role": "user", "content": "Hi"}]
UNASKED = RemoteServer("http://127.0.0.1/v1", "")
USAGE = {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 4}}


@pytest.fixture(scope="module")
def foreign(board):
    with ForeignServer() as server:
        listing = {"data": [{"id": "/srv/Qwen3-8B.gguf", "meta": {"n_ctx": 32768}}]}
        server.answers = {"/v1/models": (200, listing), CHAT: (200, {"choices": []})}
        details = board.admin.post("/remotes", json={"url": server.url, "key": KEY}).json()
        assert (details["name"], details["kind"], details["context"]) == ("qwen3-8b", "chat", 32768)
        yield server


def chat(board, foreign, answer, status=200, **fields):
    foreign.answers[CHAT] = status, answer
    body = {"model": "qwen3-8b", "messages": QUESTION} | fields
    return board.http.post(CHAT, json=body, headers={"Authorization": "Bearer the-apps-own"})


def call(index=None, call_id=None, **function):
    return delta(tool_calls=[{"index": index, "id": call_id, "function": function}])


def test_only_what_was_asked_for_is_sent(board, foreign):
    parts = [
        {"type": "text", "text": "Before"},
        {"type": "image_url", "image_url": {"url": photo_url()}},
        {"type": "text", "text": "After"},
    ]
    messages = [{"role": "user", "content": parts}]
    board.set("qwen3-8b", top_p=0.5, trim_prefix="A: ")
    answer = sse(delta(content="A"), delta("stop", content=": Hi"), USAGE)
    reply = chat(board, foreign, answer, messages=messages, temperature=0).json()
    board.set("qwen3-8b", top_p="", trim_prefix="")
    _, headers, body = next(asked for asked in reversed(foreign.asked) if asked[0] == CHAT)
    assert headers["Authorization"] == f"Bearer {KEY}"
    assert body == {
        "model": "/srv/Qwen3-8B.gguf",
        "messages": messages,
        "temperature": 0,
        "top_p": 0.5,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    assert (reply["choices"][0]["message"]["content"], reply["usage"]["total_tokens"]) == ("Hi", 13)


@pytest.mark.parametrize(
    "chunks",
    [
        [
            *(call(0, "x", name="a", arguments=""), call(0, arguments='{"n"')),
            *(call(1, "y", name="b"), call(0, arguments=": 1}")),
        ],
        [call(0, "x", name="a", arguments='{"n": 1}'), call(0, "y", name="b", arguments="{}")],
        [call(name="a", arguments={"n": 1}), call(name="b", arguments="null")],
    ],
    ids=["interleaved pieces", "one index", "no index or id"],
)
def test_calls_come_out_whole(board, foreign, chunks):
    [choice] = chat(board, foreign, sse(*chunks, delta("stop"))).json()["choices"]
    calls = choice["message"]["tool_calls"]
    made = [(it["function"]["name"], json.loads(it["function"]["arguments"])) for it in calls]
    assert (made, choice["finish_reason"]) == ([("a", {"n": 1}), ("b", {})], "tool_calls")
    assert len({it["id"] for it in calls}) == 2


@pytest.mark.parametrize(
    ("status", "answer", "code"),
    [
        (400, {"error": {"code": 400, "type": "exceed_context_size_error"}}, "context_length"),
        (400, {"message": "This model's maximum context length is 9"}, "context_length"),
        (400, {"error": f"bad header: Bearer {KEY}"}, "invalid_request"),
        (401, {"error": {"message": f"Incorrect key: {KEY[:9]}"}}, "remote_failed"),
        (404, {"error": {"message": "The model `x` does not exist."}}, "remote_failed"),
        (404, b"404 page not found", "unsupported"),
        (429, {}, "too_many_requests"),
        (302, b"", "remote_failed"),
        (502, b"<html>Bad Gateway</html>", "unreachable"),
        (200, b"<html>Welcome</html>", "remote_failed"),
        (200, b"data: \xff{\n\n", "remote_failed"),
        (200, sse({"error": {"code": 400, "message": "no"}}), "invalid_request"),
        (200, b'error: {"code": 400, "message": "no"}\n\ndata: [DONE]\n\n', "invalid_request"),
        (200, sse(delta(content="Half")), "unreachable"),
        (200, sse(delta("abort", content="Half")), "remote_failed"),
        (200, sse({"choices": {"delta": 1}}), "remote_failed"),
        (200, sse(call(0, name="a", arguments="{"), delta("tool_calls")), "invalid_model_output"),
    ],
)
def test_a_failure_is_named_and_keeps_the_key(board, foreign, status, answer, code):
    response = chat(board, foreign, answer, status)
    assert error_of(response, response.status_code)["code"].startswith(code)
    assert KEY[:9] not in response.text + board.log
    assert not foreign.count("/elsewhere")


@pytest.mark.parametrize("depth", [100, 950, 970, 2000])
def test_a_call_too_deep_to_pass_on_is_a_bad_reply(board, foreign, depth):
    arguments = f'{{"n": {"[" * depth}{"]" * depth}}}'
    response = chat(board, foreign, sse(call(0, name="a", arguments=arguments), delta("stop")))
    assert error_of(response, 502)["code"] == "invalid_model_output"


def test_a_line_without_an_end_is_cut_off(board, foreign):
    response = chat(board, foreign, lambda: b"data: ".ljust(130 * MB, b"x"))
    assert "sent over 128" in error_of(response, 502)["message"]


@pytest.mark.parametrize(
    ("prompt", "cached", "read"),
    [(9, 99, 9), (-1, 1, 0), (10**400, 0, 2**31)],
    ids=["part", "negative", "huge"],
)
def test_impossible_counts_are_bounded(board, foreign, prompt, cached, read):
    usage = {"prompt_tokens": prompt, "prompt_tokens_details": {"cached_tokens": cached}}
    usage = chat(board, foreign, sse(delta("stop", content="Hi"), {"usage": usage})).json()["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] <= usage["prompt_tokens"] == read
    assert board.admin.get("/activity").is_success


def test_the_time_until_the_first_word_counts_as_reading(board, foreign):
    answer = sse(delta("stop", content="Hi"), {"usage": {"prompt_tokens": 1000}})

    def slowly():
        eventually(lambda: board.get("/requests")[0]["state"] == "reading")
        time.sleep(0.2)
        return answer

    chat(board, foreign, slowly)
    assert board.get("/activity")[0]["reading_speed"] < 20_000


def test_a_second_server_with_the_same_model_does_not_replace_the_first(board, foreign):
    with ForeignServer() as laptop:
        laptop.answers = {"/v1/models": (200, {"data": None})}
        assert "has no models" in board.admin.post("/remotes", json={"url": laptop.url}).text
        laptop.answers = {"/v1/models": (200, {"data": [{"id": "qwen3:8b", "kind": "chat"}]})}
        response = board.admin.post("/remotes", json={"url": laptop.url})
    assert error_of(response, 409)["param"] == "name"
    assert board.listed()["qwen3-8b"]["remote"]["url"] == f"{foreign.url}/v1"


def test_a_new_address_does_not_get_the_old_key(board):
    with ForeignServer() as old, ForeignServer() as new:
        listing = {"data": [{"id": "m", "kind": "chat"}]}
        old.answers = new.answers = {"/v1/models": (200, listing), CHAT: (200, sse(delta("stop")))}
        for server, key in ((old, KEY), (new, "")):
            board.admin.post("/remotes", json={"url": server.url, "name": "moved", "key": key})
            board.http.post(CHAT, json={"model": "moved", "messages": QUESTION}).raise_for_status()
    assert [headers["Authorization"] for _, headers, _ in new.asked] == [None, None]


def test_a_long_prompt_is_told_from_a_machine_that_sleeps(monkeypatch):
    monkeypatch.setattr(transport, "_QUIET_SECONDS", 0.05)
    monkeypatch.setattr(transport, "_PATIENCE_SECONDS", 2)

    async def ask(url):
        async with aclosing(RemoteServer(url, "")) as server:
            return await server.ask(f"{url}/slow", None, str)

    async def ask_both(*urls):
        return await asyncio.gather(*map(ask, urls), return_exceptions=True)

    with ForeignServer() as reading, socket.create_server(("127.0.0.1", 0)) as mute:
        reading.answers = {"/slow": (200, lambda: time.sleep(2.5) or "Done.")}
        answer, error = asyncio.run(
            ask_both(reading.url, f"http://127.0.0.1:{mute.getsockname()[1]}")
        )
    assert answer == "Done."
    assert isinstance(error, UnreachableError) and "no sign of life" in error.message


def test_an_embedder_and_a_reranker_are_known_by_trying(board):
    with ForeignServer() as server:
        vectors = {"data": [{"index": 0, "embedding": [3, 4, 12]}]}
        server.answers = {"/v1/models": (200, {"data": [{"id": "m"}]})}
        assert "does not chat" in board.admin.post("/remotes", json={"url": server.url}).text

        server.answers["/v1/rerank"] = 200, {"results": [{"index": 0, "relevance_score": -2.0}]}
        body = {"model": board.connect("judge", server.url), "query": "q", "documents": ["d"]}
        [result] = board.http.post("/v1/rerank", json=body).json()["results"]
        assert result["relevance_score"] == pytest.approx(0.1192, abs=1e-4)

        server.answers["/v1/embeddings"] = 200, vectors
        body = {"model": board.connect("raw", server.url), "input": "x", "dimensions": 2}
        [item] = board.http.post("/v1/embeddings", json=body).json()["data"]
        assert item["embedding"] == pytest.approx([0.6, 0.8])
        response = board.http.post("/v1/embeddings", json=body | {"input": ["x", "y"]})
        assert "1 vectors for 2" in error_of(response, 502)["message"]


@given(st.lists(st.text()), st.sampled_from(["\n\n", "\r\n\r\n"]), st.integers(1, 40))
def test_a_stream_reads_the_same_however_it_is_cut(pieces, ending, size):
    chunks = [*(delta(content=piece) for piece in pieces), delta("length")]
    data = "\ufeff".encode() + sse(*chunks, ending=ending) + b": ping\n\ndata:[DONE]"
    relay = ReplyStream(1, UNASKED)
    reports = [it for at in range(0, len(data), size) for it in relay.feed(data[at : at + size])]
    assert "".join(it.text for it in reports if isinstance(it, RemoteDelta)) == "".join(pieces)
    assert [*relay.end()][-1].reason == "length"


def sent(foreign):
    return [body for path, _, body in foreign.asked if path == CHAT]


@pytest.mark.parametrize(
    ("think", "effort"), [(False, "none"), (True, "medium"), ("low", "low"), ("max", "high")]
)
def test_the_switch_for_reasoning_goes_along_in_ollamas_words_too(board, foreign, think, effort):
    foreign.answers[CHAT] = 200, sse(delta("stop", content="Hi"))
    earlier = {"role": "assistant", "content": "Yes?", "thinking": "Hm."}
    body = {"model": "qwen3-8b", "messages": [*QUESTION, earlier, *QUESTION], "think": think}
    board.http.post("/api/chat", json=body).raise_for_status()
    body = sent(foreign)[-1]
    assert body["reasoning_effort"] == effort and body["messages"][1]["reasoning"] == "Hm."
    assert body["chat_template_kwargs"] == {"enable_thinking": bool(think)}


BEGUN = {"messages": [*QUESTION, {"role": "assistant", "content": "Well,"}]}


def test_a_server_is_told_to_go_on_from_a_last_reply(board, foreign):
    board.set("qwen3-8b", trim_whitespace=True)
    reply = chat(board, foreign, sse(delta("stop", content=" hello. ")), **BEGUN).json()
    board.set("qwen3-8b", trim_whitespace="")
    assert reply["choices"][0]["message"]["content"] == " hello."
    wanted = BEGUN | {"continue_final_message": True, "add_generation_prompt": False}
    assert wanted.items() <= sent(foreign)[-1].items()


@pytest.mark.parametrize(
    ("fields", "extra", "complaint"),
    [
        ({"reasoning_effort": "low"}, "reasoning_effort", '"phi" does not support thinking'),
        (BEGUN, "continue_final_message", "Unrecognized argument: add_generation_prompt"),
    ],
)
def test_an_extra_that_a_server_refuses_is_left_out(board, foreign, fields, extra, complaint):
    refusal = 400, {"error": {"message": complaint}}
    foreign.answers[CHAT] = lambda body: refusal if extra in body else (200, sse(delta("stop")))
    before, body = foreign.count(CHAT), {"model": "qwen3-8b", "messages": QUESTION} | fields
    assert board.http.post(CHAT, json=body).status_code == 200
    assert [extra in it for it in sent(foreign)[before:]] == [True, False]
    foreign.answers[CHAT] = refusal
    assert complaint in error_of(board.http.post(CHAT, json=body), 400)["message"]


def test_a_model_that_is_derived_from_a_remote_one_can_be_edited(board, foreign):
    for edit in ({"system": "Be brief."}, {"parameters": {"top_k": 3}}):
        body = {"name": "terse", "definition": {"from": "qwen3-8b"} | edit}
        board.admin.post("/definitions", json=body).raise_for_status()
    changed = board.get("/models/terse")["changed_settings"]
    board.admin.delete("/models/terse").raise_for_status()
    assert "top_k" in changed and "system" not in changed
