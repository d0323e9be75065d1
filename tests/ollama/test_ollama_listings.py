"""Listings and embeddings, with Ollama's own client and on the wire."""

import json
import math
import re
from datetime import UTC, datetime, timedelta

import ollama
import pytest

from tests.support.daemon import Daemon
from tests.support.ollama_wire import client_of, refusal_of
from tests.support.tiny_models import CHATML, WIDTH, write_embedder, write_reranker


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, tiny_file, base_file):
    folder = tmp_path_factory.mktemp("listings")
    with Daemon(folder) as daemon:
        daemon.add("embedder", write_embedder(folder / "embedder.gguf"))
        daemon.add("reranker", write_reranker(folder / "reranker.gguf"))
        daemon.add("base", base_file)
        daemon.add("tiny:1b", tiny_file, context=300, top_k=7, stop=['say "when"\n'], system="Hi.")
        yield daemon


@pytest.fixture
def client(daemon):
    return client_of(daemon)


def test_the_probes_that_apps_begin_with(daemon):
    assert daemon.http.get("/").text == "Ollama is running"
    assert re.fullmatch(r"\d+\.\d+\.\d+-\w+", daemon.http.get("/api/version").json()["version"])
    for path in ("/", "/api/version", "/api/tags"):
        response = daemon.http.head(path)
        assert (response.status_code, response.content) == (200, b"")
    assert daemon.http.get("/api/tags", headers={"Authorization": "Bearer"}).is_success


def test_tags_gives_tagged_names_with_the_chat_model_first(client, tiny_file):
    first, *others = client.list().models
    assert first.model == "tiny:1b" and first.size == tiny_file.stat().st_size
    assert [other.model for other in others] == [
        "base:latest",
        "embedder:latest",
        "reranker:latest",
    ]
    assert timedelta(0) < datetime.now(UTC) - first.modified_at < timedelta(hours=1)
    assert re.fullmatch("[0-9a-f]{64}", first.digest)
    details = first.details
    assert (details.format, details.family, details.quantization_level) == ("gguf", "llama", "F32")
    assert re.fullmatch(r"\d+K", details.parameter_size)


def test_show_describes_a_model_without_loading_it(daemon, client):
    shown = client.show("Tiny:1B")
    assert shown.capabilities == ["completion", "tools"]
    assert shown.modelinfo["llama.context_length"] == 300
    assert shown.template == CHATML
    pairs = [line.split(maxsplit=1) for line in shown.parameters.splitlines()]
    parameters = {name: json.loads(value) for name, value in pairs}
    assert parameters == {"num_ctx": 300, "top_k": 7, "stop": 'say "when"\n'}
    assert daemon.http.post("/api/show", json={"name": "default"}).json()["system"] == "Hi."
    assert "tiny:1b" not in daemon.loaded()


def test_capabilities_follow_the_kind_of_model(daemon, client):
    listed = {m["name"]: m["capabilities"] for m in daemon.http.get("/api/tags").json()["models"]}
    assert listed == {name: client.show(name).capabilities for name in listed}
    assert listed["base:latest"] == ["completion"]
    assert (listed["embedder:latest"], listed["reranker:latest"]) == (["embedding"], [])
    assert client.show("embedder").modelinfo["bert.embedding_length"] == WIDTH


def test_ps_matches_tags(daemon, client):
    client.generate("base")
    [running] = [model for model in client.ps().models if model.model == "base:latest"]
    [listed] = [model for model in client.list().models if model.model == "base:latest"]
    assert (running.digest, running.details) == (listed.digest, listed.details)
    assert (running.size, running.size_vram) == (daemon.loaded()["base"]["memory"], 0)
    assert running.context_length == 512


def test_both_embedding_routes_give_the_vectors_of_the_other_dialect(daemon, client):
    texts = ["Hello world", "and the other"]
    expected = daemon.openai.embeddings.create(model="embedder", input=texts)
    reply = client.embed("embedder:latest", texts, options={"num_ctx": 8192})
    assert reply.embeddings == [item.embedding for item in expected.data]
    assert reply.prompt_eval_count == expected.usage.prompt_tokens
    assert reply.total_duration > reply.load_duration
    [vector] = client.embed("embedder", texts[0]).embeddings
    assert len(vector) == WIDTH and math.hypot(*vector) == pytest.approx(1, abs=1e-5)
    assert client.embeddings("embedder", texts[0]).embedding == vector
    assert len(client.embed("embedder", texts[0], dimensions=8).embeddings[0]) == 8


def test_a_long_input_is_cut_unless_the_caller_forbids_it(client):
    assert client.embed("embedder", "the world " * 500).prompt_eval_count == 128
    with pytest.raises(ollama.ResponseError, match="128") as raised:
        client.embed("embedder", "the world " * 500, truncate=False)
    assert raised.value.status_code == 400


def test_empty_input_loads_or_unloads_the_embedder(daemon, client):
    assert client.embed("embedder", [], keep_alive=0).embeddings == []
    assert "embedder" not in daemon.loaded()
    assert client.embeddings("embedder", "").embedding == []
    assert "embedder" in daemon.loaded()


@pytest.mark.parametrize(
    ("route", "body", "named"),
    [
        ("chat", {"messages": [{"role": "user", "content": "Hi"}]}, "only makes embeddings"),
        ("generate", {"prompt": "Hi"}, "only makes embeddings"),
        ("embed", {"model": "base", "input": "Hi"}, "not a model for embedding"),
        ("embed", {"input": [1, 2]}, "`input[0]`"),
        ("embed", {"input": ["Hi"] * 2049}, "2048"),
        ("embed", {"input": "Hi", "dimensions": -1}, "`dimensions`"),
        ("embed", {"input": "Hi", "dimensions": WIDTH + 1}, "dimensions"),
        ("embeddings", {"prompt": ["Hi"]}, "`prompt`"),
    ],
)
def test_bad_input_is_refused_by_name(daemon, route, body, named):
    response = daemon.http.post(f"/api/{route}", json={"model": "embedder"} | body)
    assert named in refusal_of(response)
