import base64

import numpy as np
import pytest

from tests.support.daemon import error_of
from tests.support.tiny_models import WIDTH

TEXTS = ["Pruning apple trees", "Bleeding a radiator", "Hello world"]
EMBED = {"model": "embedder", "input": TEXTS}
RERANK = {"model": "reranker", "query": "the garden", "documents": TEXTS}


def vectors(house, **change):
    reply = house.openai.embeddings.create(**EMBED | {"encoding_format": "float"} | change)
    assert [item.index for item in reply.data] == list(range(len(reply.data)))
    assert reply.usage.total_tokens == reply.usage.prompt_tokens > 0
    return np.array([item.embedding for item in reply.data])


def ranked(house, **change):
    return house.http.post("/v1/rerank", json=RERANK | change).raise_for_status().json()["results"]


def test_a_list_gives_each_texts_own_vector_in_order(house):
    together = vectors(house)
    assert together.shape == (3, WIDTH) and not np.allclose(together[0], together[1], atol=1e-3)
    for text, vector in zip(TEXTS, together, strict=True):
        assert vectors(house, input=text)[0] == pytest.approx(vector, abs=1e-3)


def test_base64_is_little_endian_float32(house):
    reply = house.http.post("/v1/embeddings", json=EMBED | {"encoding_format": "base64"}).json()
    decoded = [np.frombuffer(base64.b64decode(item["embedding"]), "<f4") for item in reply["data"]]
    assert np.array(decoded) == pytest.approx(vectors(house), abs=1e-6)


def test_fewer_dimensions_still_have_unit_length(house):
    start = vectors(house)[:, :8]
    expected = start / np.linalg.norm(start, axis=1, keepdims=True)
    assert vectors(house, dimensions=8) == pytest.approx(expected, abs=1e-5)


def test_a_long_text_is_cut_unless_the_request_forbids_it(house):
    long = {"input": "All work and no play. " * 200}
    assert vectors(house, **long).shape == (1, WIDTH)
    response = house.http.post("/v1/embeddings", json=EMBED | long | {"truncate": False})
    assert error_of(response, 400)["code"] == "context_length_exceeded"


@pytest.mark.parametrize("ids", [[791, 9425], [[791, 9425]]])
def test_token_ids_are_refused_with_langchains_switch(house, ids):
    error = error_of(house.http.post("/v1/embeddings", json=EMBED | {"input": ids}), 400)
    assert "Send text" in error["message"] and "check_embedding_ctx_length" in error["message"]


def test_results_come_best_first_and_point_at_their_documents(house):
    results = ranked(house, documents=[{"text": text} for text in TEXTS], return_documents=True)
    scores = [result["relevance_score"] for result in results]
    assert 1 >= scores[0] > scores[1] > scores[2] >= 0
    for result in results:
        text = TEXTS[result["index"]]
        [alone] = ranked(house, documents=[text])
        assert result["document"] == {"text": text} and "document" not in alone
        assert result["relevance_score"] == pytest.approx(alone["relevance_score"], abs=1e-3)


def test_top_n_keeps_the_best(house):
    assert ranked(house, top_n=2) == ranked(house, top_n=99)[:2]


@pytest.mark.parametrize(
    ("route", "body", "param"),
    [
        ("embeddings", EMBED | {"input": []}, "input"),
        ("embeddings", EMBED | {"input": ["a", 7]}, "input[1]"),
        ("embeddings", EMBED | {"input": ["a"] * 2049}, "input"),
        ("embeddings", EMBED | {"encoding_format": "int8"}, "encoding_format"),
        ("embeddings", EMBED | {"dimensions": -1}, "dimensions"),
        ("embeddings", EMBED | {"dimensions": WIDTH + 1}, "dimensions"),
        ("embeddings", EMBED | {"model": None}, "model"),
        ("embeddings", EMBED | {"model": "talker"}, "model"),
        ("rerank", RERANK | {"query": None}, "query"),
        ("rerank", RERANK | {"documents": []}, "documents"),
        ("rerank", RERANK | {"documents": [{"title": "a"}]}, "documents[0].text"),
        ("rerank", RERANK | {"top_n": -1}, "top_n"),
        ("rerank", RERANK | {"model": "embedder"}, "model"),
        ("responses", {"model": "reranker", "input": "Hi"}, "model"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_refusal_names_its_field(house, route, body, param):
    assert error_of(house.http.post(f"/v1/{route}", json=body), 400)["param"] == param
