"""A board that serves a desktop's models. Both are real daemons."""

import json

import anthropic
import ollama
import pytest

from appliance.core.errors import InvalidRequestError
from appliance.engines.remote.address import base_urls, clean_key
from tests.support import house as scene
from tests.support.daemon import error_of, eventually
from tests.support.house import ASK, CALLS, SENTENCE, THOUGHT

QUESTION = [{"role": "user", "content": ASK}]
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": schema}}
    for name, schema in scene.TOOLS.items()
]


@pytest.fixture(scope="module", autouse=True)
def connected(board, desktop):
    for model in ("talker", "butler", "babbler", "endless", "embedder"):
        board.connect(model, desktop.url, model)


def test_reasoning_text_and_calls_pass_through_in_every_dialect(board):
    order = {"model": "butler", "messages": QUESTION}
    fields = {"tools": TOOLS, "n": 2, "reasoning_effort": "low"}
    with board.openai.chat.completions.stream(**order, **fields) as events:
        for choice in events.get_final_completion().choices:
            said, calls = choice.message, [call.function for call in choice.message.tool_calls]
            assert (said.reasoning_content, said.content) == (THOUGHT, SENTENCE)
            assert [(call.name, json.loads(call.arguments)) for call in calls] == CALLS
            assert choice.finish_reason == "tool_calls"

    said = ollama.Client(board.url).chat(**order, tools=TOOLS, think=True).message
    assert (said.thinking, said.content) == (THOUGHT, SENTENCE)
    assert [(call.function.name, call.function.arguments) for call in said.tool_calls] == CALLS

    tools = [{"name": name, "input_schema": schema} for name, schema in scene.TOOLS.items()]
    client = anthropic.Anthropic(base_url=board.url, api_key="dummy")
    with client.messages.stream(**order, tools=tools, max_tokens=99) as events:
        message = events.get_final_message()
    assert [(it.name, it.input) for it in message.content if it.type == "tool_use"] == CALLS
    size = message.usage.input_tokens + message.usage.cache_read_input_tokens
    assert client.messages.count_tokens(**order, tools=tools).input_tokens == size > 0


def test_a_history_without_ids_reaches_the_template_unchanged(board, desktop):
    calls = [{"function": {"name": name, "arguments": arguments}} for name, arguments in CALLS]
    messages = [
        *QUESTION,
        {"role": "assistant", "thinking": THOUGHT, "content": SENTENCE, "tool_calls": calls},
        *({"role": "tool", "content": text} for text in ("Off.", "Ticking.")),
        {"role": "user", "content": "Thanks."},
    ]
    board.set("talker", system="Be brief.")
    size = scene.prime(desktop, scene.ERRAND)
    assert ollama.Client(board.url).chat("talker", messages, think=True).message.content == SENTENCE
    usage = board.get("/activity")[0]
    assert (usage["prompt_tokens"], usage["cached_tokens"]) == (size, size - 1)


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("chat/completions", {"messages": QUESTION, "logprobs": True, "top_logprobs": 2}),
        ("chat/completions", {"messages": QUESTION, "tools": TOOLS, "tool_choice": "none"}),
        ("completions", {"prompt": ["One", "Two"], "n": 2, "top_k": 3, "logit_bias": {"65": 5}}),
        ("completions", {"prompt": "Grüße", "logprobs": 2, "echo": True}),
    ],
)
def test_a_reply_and_its_usage_are_the_desktops(board, desktop, route, fields):
    def ask(daemon):
        body = {"model": "babbler", "seed": 7, "max_tokens": 6} | fields
        text = daemon.http.post(f"/v1/{route}", json=body).raise_for_status().text
        answer = json.loads(text, parse_float=lambda number: pytest.approx(float(number), abs=0.02))
        return answer["choices"], answer["usage"]["prompt_tokens"], answer["usage"]["total_tokens"]

    assert ask(board) == ask(desktop)


def test_a_schema_and_a_named_tool_hold_the_reply(board):
    schema, order = scene.TOOLS["turn_off"], {"model": "babbler", "messages": QUESTION}
    reply = ollama.Client(board.url).chat(**order, format=schema, options={"seed": 1})
    assert json.loads(reply.message.content) == {"name": "Lamp"}
    named = {"type": "function", "function": {"name": "start_timer"}}
    reply = board.openai.chat.completions.create(
        **order, tools=TOOLS, tool_choice=named, parallel_tool_calls=False, seed=1
    )
    assert [call.function.name for call in reply.choices[0].message.tool_calls] == ["start_timer"]


def test_embeddings_are_the_desktops(board, desktop):
    here, there = (ollama.Client(it.url).embed("embedder", ["a", "b c"]) for it in (board, desktop))
    assert here.prompt_eval_count == there.prompt_eval_count
    for ours, theirs in zip(here.embeddings, there.embeddings, strict=True):
        assert ours == pytest.approx(theirs, abs=1e-5)


def test_hanging_up_stops_the_desktop(board, desktop):
    with board.endless("endless") as stream:
        next(stream)
        assert len(desktop.get("/requests")) == 1
    eventually(lambda: not desktop.get("/requests"))


def test_it_is_listed_like_any_model(board, desktop):
    entries = {entry["id"]: entry for entry in board.http.get("/v1/models").json()["data"]}
    assert entries["endless"]["max_model_len"] == 200_000
    assert entries["embedder"]["kind"] == "embedding"
    assert "tools" in ollama.Client(board.url).show("butler").capabilities
    assert board.listed()["butler"]["engine"] == "remote"
    assert "remote" in [engine["name"] for engine in board.get("/engines") if engine["available"]]
    assert f"butler at {desktop.url}/v1" in board.run("show", "butler")
    page = board.admin.get(f"{board.url}/admin/model?name=butler")
    assert f"butler at {desktop.url}/v1" in page.text


def test_a_key_is_needed_kept_and_never_shown(board, desktop):
    key = desktop.token
    desktop.configure(require_keys=True)
    try:
        pasted = f" {desktop.url}/v1/chat/completions "
        assert "wants a key" in board.refuses("connect", pasted, "talker", "--name", "locked")
        shown = board.run("connect", pasted, "TALKER", "--name", "locked", "--key", key, "--json")
        board.restart()
        assert board.text("locked") == SENTENCE
        assert "wants a key" in error_of(board.complete("talker"), 502)["message"]
    finally:
        desktop.configure(require_keys=False)
    assert json.loads(shown)["remote"]["has_key"]
    pages = [board.admin.get(path).text for path in ("/models", "/models/locked", "/backup")]
    assert key not in "".join([shown, board.log, *pages])


def test_only_the_owner_adds_an_address(board, desktop):
    response = board.http.post("/admin/api/remotes", json={"url": desktop.url, "model": "talker"})
    assert response.status_code == 401


def test_names_are_not_mixed_up(board, desktop):
    def refusal(status, **body):
        return error_of(board.admin.post("/remotes", json={"url": desktop.url} | body), status)

    assert "butler" in refusal(400)["message"] and refusal(400, model="x")["param"] == "model"
    assert refusal(409, model="talker", name="small")["param"] == "name"
    files = [{"name": "model.gguf", "size": 1000}]
    response = board.admin.post("/imports", json={"name": "talker", "files": files})
    assert "another server" in error_of(response, 409)["message"]
    copy = {"source": "talker", "destination": "twin"}
    board.admin.post(f"{board.url}/api/copy", json=copy).raise_for_status()
    assert board.text("twin") == SENTENCE
    board.admin.delete("/models/twin").raise_for_status()
    assert "twin" not in board.listed() and board.text("talker") == SENTENCE


@pytest.mark.parametrize(
    "pasted",
    [
        "pc:8080",
        " HTTP://PC:8080/ \r\n",
        "<http://pc:8080/v1/>",
        "http://pc:8080/V1",
        "http://pc:8080/v1/models?x=1",
        "http://pc:8080/#/chat",
        "http://pc:8080/admin",
        "http://pc:8080/admin/model?name=big",
        "http://pc:8080/api/tags",
        "http://pc:8080/v1/messages",
        "\ufeff\u201chttp://pc:8080\u201d\xa0",
    ],
)
def test_an_address_works_as_it_is_pasted(pasted):
    assert base_urls(pasted) == ["http://pc:8080/v1"]


def test_a_path_may_or_may_not_be_followed_by_v1():
    assert base_urls("https://[::1]/llm/") == ["https://[::1]/llm/v1", "https://[::1]/llm"]


@pytest.mark.parametrize("text", ["", "ftp://pc", "pc:99999", "a b", "http://me:secret@pc"])
def test_a_bad_address_is_refused_without_being_quoted(text):
    with pytest.raises(InvalidRequestError) as refusal:
        base_urls(text)
    assert refusal.value.param == "url" and "secret" not in refusal.value.message


def test_a_key_works_as_it_is_pasted():
    for pasted in (' "Bearer sk-1"\r\n', "Authorization: Bearer sk-1", "\ufeff `sk-1`"):
        assert clean_key(pasted) == "sk-1"
    with pytest.raises(InvalidRequestError):
        clean_key("sk\r\nHost: x")
