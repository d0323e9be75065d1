"""Generated requests to a real daemon, which may refuse them but never with a 500."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from appliance.core.errors import InvalidRequestError
from appliance.settings import appliance, model
from appliance.settings.declarations import declarations
from tests.fuzz.mutation import SEED, any_value, garbled, reshaped, survives
from tests.support.daemon import Daemon
from tests.support.tiny_models import write_embedder, write_gguf, write_reranker

pytestmark = [pytest.mark.fuzz, pytest.mark.timeout(3600)]

SECONDS_UNTIL_A_HANG = 120
SCHEMA = {
    "type": "object",
    "properties": {"on": {"enum": [True, "off"]}, "level": {"type": "integer", "maximum": 9}},
    "required": ["on"],
}
SAMPLING = {"temperature": 0.5, "top_k": 5, "top_p": 0.9, "seed": 1, "stop": ["x"]}
FUNCTION = {"name": "lamp", "description": "Dims.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALL = {"id": "c", "type": "function", "function": {"name": "lamp", "arguments": '{"on": true}'}}
HI = [{"role": "user", "content": "Hi"}]
TURNS = [
    {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "Done"},
]
BLOCKS = [
    *HI,
    {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "c", "name": "lamp", "input": {}}],
    },
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "Done"}]},
]
ITEMS = [
    *HI,
    {"type": "function_call", "call_id": "c", "name": "lamp", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c", "output": "Done"},
]
FORMAT = {"type": "json_schema", "json_schema": {"name": "lamp", "schema": SCHEMA}}
SOUND_REQUESTS = [
    ("/v1/chat/completions", {"messages": TURNS, "tools": TOOLS, "tool_choice": "required"}),
    ("/v1/chat/completions", {"messages": HI, "response_format": FORMAT, "stream": True}),
    ("/v1/chat/completions", {"messages": HI, "n": 2, "logit_bias": {"7": 1}, **SAMPLING}),
    ("/v1/completions", {"prompt": [1, 2], "echo": True, "logprobs": 2, "max_tokens": 2}),
    ("/v1/responses", {"input": ITEMS, "tools": [{"type": "function", **FUNCTION}]}),
    ("/v1/messages", {"messages": BLOCKS, "system": "Be brief.", "max_tokens": 2}),
    ("/v1/messages", {"messages": HI, "tools": [{"name": "lamp", "input_schema": SCHEMA}]}),
    ("/completion", {"prompt": "Hi", "n_predict": 2, "n_probs": 1, "logit_bias": [[7, False]]}),
    ("/apply-template", {"messages": TURNS, "functions": [FUNCTION]}),
    ("/v1/embeddings", {"model": "embedder", "input": ["a", "b"], "dimensions": 8}),
    ("/v1/rerank", {"model": "reranker", "query": "a", "documents": ["a", "b"], "top_n": 1}),
    ("/api/chat", {"messages": HI, "tools": TOOLS, "options": SAMPLING | {"num_ctx": 900}}),
    ("/api/generate", {"prompt": "Hi", "format": SCHEMA, "think": False, "system": "Be brief."}),
    ("/api/embed", {"model": "embedder", "input": "a", "truncate": True}),
    ("/api/show", {"verbose": True}),
    ("/tokenize", {"content": "Hi", "with_pieces": True}),
    ("/detokenize", {"tokens": [72, 105]}),
]


@pytest.fixture
def served(tmp_path):
    """With a made-up machine, so that no request can reach this one's governors."""
    with Daemon(tmp_path, ROCKLING_SYSROOT=tmp_path / "root") as daemon:
        (chat,) = write_gguf(tmp_path / "tiny.gguf", context=1024)
        daemon.add("tiny", chat, max_tokens=4, threads=1)
        daemon.add("embedder", write_embedder(tmp_path / "embedder.gguf"), threads=1)
        daemon.add("reranker", write_reranker(tmp_path / "reranker.gguf"), threads=1)
        yield daemon
        assert daemon.http.get("/health").is_success
        assert "ERROR The process that runs" not in daemon.log, "A worker has crashed."


def send(client, method, path, content):
    response = client.request(method, path, content=content, timeout=SECONDS_UNTIL_A_HANG)
    if response.status_code == 500 or "met a bug" in response.text:
        raise AssertionError(f"{method} {path} {content[:600]} got {response.text[-200:]}")
    if response.is_error:
        raise InvalidRequestError(response.text)


def test_the_management_routes_as_they_are_described(served, tmp_path):
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "--no-color"),
        *("--config-file", Path(__file__).with_name("schemathesis.toml")),
        *("run", f"{served.url}/admin/api/openapi.json", "--seed", str(SEED)),
        *("--header", f"Authorization: Bearer {served.token}", "--max-redirects", "0"),
        *("--checks", "not_a_server_error,content_type_conformance,response_schema_conformance"),
        *("--max-examples", "25", "--no-shrink", "--suppress-health-check", "all"),
        *("--request-timeout", str(SECONDS_UNTIL_A_HANG), "--generation-database", "none"),
    ]
    assert (
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"HOME": tmp_path}).returncode == 0
    )
    served.restart()  # Whatever it has stored has to load.


def test_the_routes_for_apps(served):
    for path, body in SOUND_REQUESTS:
        send(served.http, "POST", path, json.dumps({"model": "tiny"} | body).encode())

    def attempt(chance):
        path, body = chance.choice(SOUND_REQUESTS)
        content = json.dumps(reshaped(chance, {"model": "tiny"} | body)).encode()
        send(
            served.http,
            "POST",
            path,
            garbled(chance, content) if chance.random() < 0.1 else content,
        )

    survives(attempt, 3000)


@pytest.mark.parametrize(
    ("path", "groups"), [("/config", appliance.GROUPS), ("/models/tiny", model.GROUPS)]
)
def test_every_setting(served, path, groups):
    """The description says only that settings are an object."""
    # A short `stall_seconds` is meant to kill workers.
    declared = [it for it in declarations(groups).values() if it.name != "stall_seconds"]
    chat = json.dumps({"model": "tiny", "messages": HI, "max_tokens": 4}).encode()

    def attempt(chance):
        setting = chance.choice(declared)
        name, value = setting.name, any_value(chance, setting.default)
        change = {"settings": {name: chance.choice((value, value, str(value), [value]))}}
        send(served.admin, "PATCH", path, json.dumps(change).encode())
        try:
            send(served.admin, "GET", "/models/tiny", b"")
            send(served.http, "POST", "/v1/chat/completions", chat)
        finally:
            served.admin.patch(path, json={"settings": {name: None}}).raise_for_status()

    survives(attempt, 400)


def test_a_saved_backup(served):
    served.admin.post("/keys", json={"name": "app"})
    served.admin.put("/aliases/other", json={"model": "tiny"})
    served.configure(max_tools=7, allowed_hosts="one.example.org")
    saved = served.get("/backup")

    def attempt(chance):
        send(served.admin, "POST", "/restore", json.dumps(reshaped(chance, saved)).encode())

    survives(attempt, 500)
    served.restart()
