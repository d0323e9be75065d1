"""Chat and generate, with Ollama's own client and on the wire."""

import base64
import json
import re
from datetime import UTC, datetime, timedelta

import ollama
import pytest

from tests.support.daemon import Daemon, eventually
from tests.support.ollama_wire import client_of, lines_of, refusal_of, reply_lines

GREEDY = {"temperature": 0, "num_predict": 12}
HELLO = [{"role": "user", "content": "Hello"}]
PICTURE = base64.b64encode(b"P5 2 2 255 abcd").decode()
LAMP = {
    "type": "function",
    "function": {
        "name": "switch_lamp",
        "description": "Switch a lamp.",
        "parameters": {"type": "object", "properties": {"room": {"type": "string"}}},
    },
}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, endless_file, base_file):
    with Daemon(tmp_path_factory.mktemp("replies")) as daemon:
        daemon.add("tiny", endless_file, context=4096)
        daemon.add("base", base_file)
        yield daemon


@pytest.fixture
def client(daemon):
    return client_of(daemon)


def post(daemon, route, **fields):
    usual = {"messages": HELLO} if route == "chat" else {"prompt": "Hello"}
    body = {"model": "tiny", "options": GREEDY} | usual | fields
    return daemon.http.post(f"/api/{route}", json=body)


def text_of(response):
    return "".join(
        line.get("message", {}).get("content", "") + line.get("response", "")
        for line in reply_lines(response)
    )


def as_openai_has_it(daemon, messages, **fields):
    reply = daemon.openai.chat.completions.create(
        model="tiny", messages=messages, temperature=0, max_tokens=12, **fields
    )
    return reply.choices[0].message.content, reply.usage.prompt_tokens


def test_a_chat_is_the_same_streamed_whole_and_in_another_dialect(daemon, client):
    whole = client.chat("TINY:latest", HELLO, options=GREEDY)
    assert (whole.message.content, whole.prompt_eval_count) == as_openai_has_it(daemon, HELLO)
    assert (whole.model, whole.done_reason, whole.eval_count) == ("TINY:latest", "length", 12)
    assert whole.eval_duration > 0 and whole.prompt_eval_duration > 0
    pieces = client.chat("tiny", HELLO, options=GREEDY, stream=True)
    assert "".join(piece.message.content for piece in pieces) == whole.message.content


@pytest.mark.parametrize("route", ["chat", "generate"])
def test_a_reply_streams_unless_told_not_to(daemon, route):
    assert reply_lines(post(daemon, route))[-1]["eval_count"] == 12
    whole = post(daemon, route, stream=False)
    assert whole.headers["content-type"].startswith("application/json")
    assert whole.json()["done"] and b"\n" not in whole.content


def test_generate_applies_the_template_unless_raw_or_on_a_base_model(daemon, client):
    system = [{"role": "system", "content": "Be brief."}]
    reply = client.generate("tiny", "Hello", system="Be brief.", options=GREEDY)
    assert (reply.response, reply.prompt_eval_count) == as_openai_has_it(daemon, system + HELLO)
    assert text_of(post(daemon, "chat", system="Be brief.")) == reply.response
    for model, raw in [("tiny", True), ("base", False)]:
        reply = client.generate(model, "Hello", raw=raw, options=GREEDY)
        assert (reply.response, reply.prompt_eval_count) == (daemon.text(model, max_tokens=12), 1)


def test_no_context_is_handed_out_and_an_empty_one_may_come_back(daemon):
    response = post(daemon, "generate")
    assert not any("context" in line for line in reply_lines(response))
    for empty in (None, "", []):
        assert text_of(post(daemon, "generate", context=empty, template=empty)) == text_of(response)


def test_a_stop_string_ends_the_reply_and_stays_out_of_it(daemon):
    text = text_of(post(daemon, "generate", options=GREEDY | {"num_predict": 60}))
    stop = re.findall("[a-zA-Z]", text)[1]
    for spelling in (stop, [stop]):
        response = post(daemon, "generate", options={"temperature": 0, "stop": spelling})
        assert text_of(response) == text.partition(stop)[0]
        assert reply_lines(response)[-1]["done_reason"] == "stop"


def test_what_apps_send_neither_changes_the_reply_nor_reloads(daemon):
    expected, pid = text_of(post(daemon, "chat")), daemon.worker("tiny").pid
    for options in [
        {"num_ctx": 8192.0, "num_predict": 12.0, "top_p": None},
        {"num_ctx": 2, "num_predict": "12", "temperature": "0", "top_k": "", "stop": None},
        {"num_ctx": 131072, "num_gpu": 99, "use_mmap": False, "think": True, "stop": ""},
    ]:
        fields = {"format": "", "tools": [], "think": False, "keep_alive": -1.0, "stream": None}
        assert text_of(post(daemon, "chat", options=GREEDY | options, **fields)) == expected
    assert daemon.worker("tiny").pid == pid


@pytest.mark.parametrize(("limit", "written"), [(-2, 5), (-1, 5), (0, 5), (10**6, 511)])
def test_an_open_or_oversized_limit_is_bounded(daemon, limit, written):
    daemon.set("base", max_tokens=5)
    options = {"temperature": 0, "num_predict": limit}
    last = reply_lines(post(daemon, "generate", model="base", options=options))[-1]
    assert last["eval_count"] == written


def test_a_body_is_json_whatever_its_label(daemon):
    body = json.dumps({"model": "tiny", "prompt": "Hello", "options": GREEDY})
    for headers in ({}, {"Content-Type": "application/x-www-form-urlencoded"}):
        assert text_of(daemon.http.post("/api/generate", content=body, headers=headers))


def test_logprobs_describe_each_token(client):
    reply = client.generate("tiny", "Hello", logprobs=True, top_logprobs=2, options=GREEDY)
    assert len(reply.logprobs) == 12
    for token in reply.logprobs:
        best, second = token.top_logprobs
        assert 0 >= token.logprob == best.logprob >= second.logprob


@pytest.mark.parametrize("route", ["chat", "generate"])
def test_format_holds_the_reply_to_json(daemon, route):
    mood = {"enum": ["calm", "cross"]}
    schema = {"type": "object", "properties": {"mood": mood}, "required": ["mood"]}
    schema["additionalProperties"] = False
    options = {"seed": 1, "num_predict": 200}
    text = text_of(post(daemon, route, format=schema, options=options))
    assert json.loads(text) in ({"mood": "calm"}, {"mood": "cross"})
    assert text_of(post(daemon, route, format="json")).lstrip().startswith("{")


def test_a_tool_history_reads_the_same_with_and_without_ids(daemon, client):
    function = {"name": "switch_lamp", "arguments": {"room": "hall"}}
    in_openai = function | {"arguments": json.dumps(function["arguments"])}

    def history(call, **result):
        answer = {"role": "tool", "content": "Done.", **result}
        return [*HELLO, {"role": "assistant", "tool_calls": [call]}, answer]

    call = {"id": "c1", "type": "function", "function": in_openai}
    expected = as_openai_has_it(daemon, history(call, tool_call_id="c1"), tools=[LAMP])
    reply = client.chat("tiny", history({"function": function}), tools=[LAMP], options=GREEDY)
    assert (reply.message.content, reply.prompt_eval_count) == expected
    with_ids = history({"index": 0, "id": "c1", "function": function}, tool_call_id="c1")
    assert text_of(post(daemon, "chat", messages=with_ids, tools=[LAMP])) == expected[0]
    assert text_of(post(daemon, "chat", messages=[with_ids[-1], *HELLO, *HELLO], tools=[LAMP]))


def test_an_empty_request_loads_and_unloads(daemon, client):
    def expiry():
        return next((m.expires_at for m in client.ps().models if m.model == "tiny:latest"), None)

    now = datetime.now(UTC)
    assert client.generate("tiny", "", keep_alive=0).done_reason == "unload"
    assert expiry() is None and "tiny" not in daemon.loaded()
    assert client.chat("tiny", keep_alive="1h30m").done_reason == "load"
    assert timedelta(minutes=89) < expiry() - now < timedelta(minutes=100)
    for forever in ("-1", -1.0, 1e30):
        [line] = lines_of(post(daemon, "generate", prompt=None, keep_alive=forever))
        assert (line["done"], line["done_reason"], line["response"]) == (True, "load", "")
        assert expiry().year > now.year + 20
    assert client.chat("tiny", [], keep_alive="0s").done_reason == "unload"
    assert client.generate("tiny", "Hello", keep_alive=0, options=GREEDY).response
    eventually(lambda: expiry() is None)


def test_an_app_cannot_unload_a_pinned_model(daemon, client):
    daemon.set("base", pinned=True)
    client.generate("base")
    pid = daemon.worker("base").pid
    assert client.generate("base", keep_alive=0).done_reason == "unload"
    assert client.generate("base", "Hello", keep_alive=0, options=GREEDY).response
    assert daemon.worker("base").pid == pid
    daemon.set("base", pinned=False)


def test_listings_answer_during_a_reply_and_a_failure_is_its_last_line(
    daemon, client, endless_file
):
    daemon.add("endless", endless_file, context=200_000)
    pieces = client.generate("endless", "Hi", options=GREEDY | {"num_predict": 10**6}, stream=True)
    next(pieces)
    assert "endless:latest" in [model.model for model in client.list().models]
    assert "endless:latest" in [model.model for model in client.ps().models]
    [request] = daemon.get("/requests")
    daemon.admin.delete(f"/requests/{request['id']}").raise_for_status()
    with pytest.raises(ollama.ResponseError, match="The owner stopped it"):
        list(pieces)


@pytest.mark.parametrize(
    ("route", "fields", "named"),
    [
        ("chat", {"model": " "}, "`model`"),
        ("chat", {"model": 7}, "`model`"),
        ("chat", {"messages": "Hello"}, "`messages`"),
        ("chat", {"messages": [{"content": "Hello"}]}, "`messages[0].role`"),
        ("chat", {"messages": [*HELLO, {"role": "robot"}]}, "`messages[1].role`"),
        ("chat", {"messages": [{"role": "user", "images": ["?"]}]}, "`messages[0].images[0]`"),
        ("chat", {"messages": [{"role": "user", "images": [PICTURE]}]}, "images"),
        ("chat", {"tools": [{"function": {}}]}, "`tools[0].function.name`"),
        ("chat", {"options": []}, "`options`"),
        ("chat", {"options": {"top_p": 7}}, "`options.top_p`"),
        ("chat", {"options": {"num_predict": "many"}}, "`options.num_predict`"),
        ("chat", {"options": {"num_predict": 10**19}}, "`options.num_predict`"),
        ("chat", {"options": {"stop": [1]}}, "`options.stop[0]`"),
        ("chat", {"format": "yaml"}, "`format`"),
        ("chat", {"think": "hard"}, "`think`"),
        ("chat", {"keep_alive": "a while"}, "`keep_alive`"),
        ("chat", {"top_logprobs": 21}, "`top_logprobs`"),
        ("generate", {"prompt": ["Hello"]}, "`prompt`"),
        ("generate", {"prompt": "x" * 5000}, "context"),
        ("generate", {"template": "{{ range .Messages }}{{ end }}"}, "`template`"),
        ("generate", {"context": [1, 2]}, "`context`"),
        ("generate", {"raw": True, "system": "Be brief."}, "`system`"),
        ("generate", {"raw": True, "images": [PICTURE]}, "`images`"),
        ("generate", {"prompt": "", "images": [PICTURE]}, "images"),
        ("generate", {"images": ["http://localhost/porch.jpg"]}, "does not fetch"),
        ("generate", {"suffix": "return"}, "fill"),
    ],
)
def test_bad_input_is_refused_by_name_before_any_stream(daemon, route, fields, named):
    assert named in refusal_of(post(daemon, route, **fields))


@pytest.mark.parametrize("route", ["chat", "generate", "embed", "embeddings", "show"])
def test_every_route_refuses_in_ollamas_shape(daemon, route):
    path = f"/api/{route}"
    assert "tiny" in refusal_of(daemon.http.post(path, json={"model": "absent"}), 404)
    assert "JSON" in refusal_of(daemon.http.post(path, content=b"{"))
    assert "POST" in refusal_of(daemon.http.get(path), 405)
    foreign = {"Origin": "https://elsewhere.example"}
    assert refusal_of(daemon.http.post(path, json={"model": "tiny"}, headers=foreign), 403)
