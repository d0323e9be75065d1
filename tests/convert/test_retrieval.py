"""Converted encoders against what transformers computes, through the daemon."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.convert.encoders import DOCUMENTS, QUERY, TEXTS, TINY_EMBEDDERS
from tests.convert.running import converted
from tests.support.daemon import Daemon, error_of
from tests.support.hub import MINILM, MINILM_RERANKER, checkpoint

RECORDED = json.loads((Path(__file__).parents[1] / "fixtures/retrieval.json").read_text())


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("retrieval")) as daemon:
        yield daemon


def assert_embeds_as_recorded(daemon, model, cases):
    reply = daemon.http.post("/v1/embeddings", json={"model": model, "input": TEXTS}).json()
    assert reply["usage"]["prompt_tokens"] == sum(len(case["tokens"]) for case in cases)
    for item, case in zip(reply["data"], cases, strict=True):
        assert np.dot(item["embedding"], case["vector"]) > 0.999


def test_pulled_minilm_embeds_as_in_transformers(daemon):
    daemon.run("pull", MINILM)
    model, cases = "all-minilm-l6-v2", RECORDED[MINILM]
    assert_embeds_as_recorded(daemon, model, cases)
    for text, case in zip(TEXTS[:-1], cases[:-1], strict=True):
        body = {"model": model, "content": text, "add_special": True}
        assert daemon.http.post("/tokenize", json=body).json()["tokens"] == case["tokens"]
    body = {"model": model, "input": TEXTS[-1], "truncate": False}
    assert "length is 256 tokens" in daemon.http.post("/api/embed", json=body).json()["error"]


def test_an_imported_folder_brings_its_pooling(daemon):
    daemon.run("import", checkpoint(MINILM), "--name", "imported")
    assert_embeds_as_recorded(daemon, "imported", RECORDED[MINILM])


def test_pulled_minilm_reranks_as_in_transformers(daemon):
    daemon.run("pull", MINILM_RERANKER)
    body = {"model": "ms-marco-minilm-l6-v2", "query": QUERY, "documents": DOCUMENTS}
    results = daemon.http.post("/v1/rerank", json=body).json()["results"]
    scores = np.array([it["relevance_score"] for it in sorted(results, key=lambda r: r["index"])])
    logits = np.array(RECORDED[MINILM_RERANKER])
    assert scores == pytest.approx(1 / (1 + np.exp(-logits)), abs=0.001)
    # Near 0 and 1, the scores alone would hide a difference.
    assert np.log(scores / (1 - scores)) == pytest.approx(logits, abs=0.02)
    error_of(daemon.http.post("/v1/embeddings", json={"model": body["model"], "input": "a"}), 400)


@pytest.mark.parametrize("name", TINY_EMBEDDERS)
def test_other_poolings_are_as_in_transformers(daemon, tmp_path, name):
    write, _ = TINY_EMBEDDERS[name]
    daemon.add(name, converted(write(tmp_path / name)))
    assert_embeds_as_recorded(daemon, name, RECORDED[name])
