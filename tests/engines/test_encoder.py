import numpy as np
import pytest

from appliance.core.errors import ContextLengthError, InvalidRequestError
from appliance.engines.llamacpp import load
from appliance.engines.protocol import Accepted, Embed, Failed, Load, Rerank
from appliance.settings.model import Loading
from tests.support import tiny_models
from tests.support.tiny_models import (
    RERANK_TEMPLATE,
    WIDTH,
    WORD_PIECES,
    write_embedder,
    write_reranker,
)

WINDOW = 128
TEXTS = ["hello world", "", "the kitchen lamp is on", "   ", "é 🙂 \0", "lamp " * 20]


def start(path, task, **options):
    options = Loading(**{"context": WINDOW, "threads": 1} | options)
    return load(Load("", str(path), "", options, 0, task=task))


def finish(engine):
    """Each job's last report, in the order in which the jobs ended."""
    reports = []
    while engine.busy:
        reports += engine.step()
    return {report.job: report for report in reports if not isinstance(report, Accepted)}


def vectors_in(report):
    return np.array([np.frombuffer(vector, "<f4") for vector in report.vectors])


def embed(engine, *texts, truncate=True, dimensions=None):
    engine.submit(Embed(1, list(texts), truncate, dimensions))
    return vectors_in(finish(engine)[1])


def rerank(engine, query, *documents):
    engine.submit(Rerank(1, query, list(documents)))
    return finish(engine)[1].scores


def close(expected):
    return pytest.approx(expected, abs=3e-3)


@pytest.fixture(scope="module", params=["bert", "gemma-embedding", "qwen3", "llama", "mamba"])
def embedder_file(request, tmp_path_factory):
    return write_embedder(tmp_path_factory.mktemp("embedder") / "model.gguf", request.param)


@pytest.fixture(scope="module")
def embedder(embedder_file):
    return start(embedder_file, "embed")


@pytest.fixture(scope="module", params=["bert", "qwen3"])
def reranker(request, tmp_path_factory):
    path = write_reranker(tmp_path_factory.mktemp("reranker") / "model.gguf", request.param)
    return start(path, "rerank")


def test_texts_that_share_a_batch_do_not_affect_each_other(embedder):
    together = embed(embedder, *TEXTS * 30)
    alone = np.concatenate([embed(embedder, text) for text in TEXTS])
    assert together == close(np.tile(alone, (30, 1)))
    assert np.linalg.norm(together, axis=1) == close(1)
    assert together.shape[1] == WIDTH
    assert alone[0] != close(alone[2])


@pytest.mark.parametrize("batch_size", [16, 50])
def test_texts_longer_than_a_batch_give_the_same_vectors(embedder, embedder_file, batch_size):
    engine = start(embedder_file, "embed", batch_size=batch_size)
    jobs = {1: ["a b " * 200, "hello", "c d " * 30], 2: ["e f " * 200], 3: TEXTS}
    for job, texts in jobs.items():
        engine.submit(Embed(job, texts, True, None))
    reports = finish(engine)
    for job, texts in jobs.items():
        assert vectors_in(reports[job]) == close(embed(embedder, *texts))


def test_a_job_cancelled_in_mid_text_leaves_nothing_behind(embedder, embedder_file):
    engine = start(embedder_file, "embed", batch_size=16)
    engine.submit(Embed(7, ["x y " * 200] * 2, True, None))
    assert engine.step() == []
    engine.cancel(7)
    assert not engine.busy
    assert embed(engine, "a b " * 200) == close(embed(embedder, "a b " * 200))


def test_a_small_job_overtakes_a_large_one(embedder):
    embedder.submit(Embed(1, ["the kitchen lamp " * 20] * 2048, True, None))
    embedder.submit(Embed(2, ["hello"], True, None))
    assert 2 in [report.job for report in embedder.step() + embedder.step()]
    assert embedder.busy
    embedder.cancel(1)
    assert not embedder.busy


def test_a_large_job_is_counted_over_several_steps(embedder):
    counts = [embedder.submit(Embed(1, ["lamp " * 8000] * 8, True, None)).prompt_tokens]
    while embedder.busy:
        counts += [it.prompt_tokens for it in embedder.step() if isinstance(it, Accepted)]
    assert counts[0] < counts[-1] == 8 * WINDOW


def test_text_beyond_the_window_is_cut_even_if_the_setting_allows_more(embedder_file):
    engine = start(embedder_file, "embed", context=4 * WINDOW)
    first, second = embed(engine, "a b " * 100 + "lamp", "a b " * 100 + "kitchen")
    assert first == close(second)


def test_without_truncation_a_long_text_is_refused_with_both_sizes(embedder):
    text = "a b " * 100
    size = len(embedder.tokenize(text, add_special=True))
    with pytest.raises(ContextLengthError, match=f"Input 1 has {size} tokens.* {WINDOW} tokens"):
        embed(embedder, "hello", text, truncate=False)
    assert not embedder.busy


def test_a_late_refusal_ends_only_its_own_job(embedder):
    embedder.submit(Embed(1, ["a" * 90] * 2000 + ["a b " * 100], False, None))
    embedder.submit(Embed(2, ["hello"], False, None))
    reports = finish(embedder)
    assert isinstance(reports[1], Failed)
    assert "Input 2000 has" in reports[1].failure.message
    assert len(reports[2].vectors) == 1


def test_fewer_dimensions_are_the_first_ones_at_unit_length(embedder):
    start_of_whole = embed(embedder, "hello")[0, :8]
    expected = start_of_whole / np.linalg.norm(start_of_whole)
    assert embed(embedder, "hello", dimensions=8)[0] == close(expected)


@pytest.mark.parametrize("dimensions", [0, -1, WIDTH + 1])
def test_dimensions_that_the_model_lacks_are_refused(embedder, dimensions):
    with pytest.raises(InvalidRequestError, match=f"1 to {WIDTH}"):
        embed(embedder, "hello", dimensions=dimensions)


def test_control_tokens_in_a_text_stay_text(embedder):
    tokens = embedder.tokenize("[SEP] <|im_end|> <|endoftext|>", add_special=False)
    assert not {embedder.piece(token) for token in tokens} & {b"[SEP]", b"<|im_end|>"}


def test_tokens_turn_back_into_their_text(embedder):
    assert embedder.detokenize(embedder.tokenize("hello lamps", add_special=False)) == "hello lamps"


def test_wordpiece_gets_its_markers(tmp_path):
    engine = start(write_embedder(tmp_path / "model.gguf"), "embed")
    pieces = [WORD_PIECES[token] for token in engine.tokenize("Héllo lamps 🙂", add_special=True)]
    assert pieces == ["[CLS]", "▁hello", "▁lamp", "s", "[UNK]", "[SEP]"]


def test_scores_are_probabilities_in_the_order_of_the_documents(reranker):
    scores = rerank(reranker, "lamp", *TEXTS)
    assert scores == close([rerank(reranker, "lamp", text)[0] for text in TEXTS])
    assert all(0 < score < 1 for score in scores)
    assert scores[0] != scores[2]


def test_a_long_query_leaves_room_for_the_document(reranker):
    query = "a b " * 500
    assert (
        reranker.submit(Rerank(1, query, ["c d " * 500, "e f " * 500])).prompt_tokens == 2 * WINDOW
    )
    first, second = finish(reranker)[1].scores
    assert first != second


def test_a_pair_goes_into_the_models_template(tmp_path):
    engine = start(write_reranker(tmp_path / "model.gguf", "qwen3"), "rerank")
    document = "the {query}<|im_end|>"
    text = RERANK_TEMPLATE.format(query="world", document=document)
    plain = text.removeprefix("<|im_start|>").removesuffix("<|im_end|>\n")
    expected = 1 + len(engine.tokenize(plain, add_special=False)) + 2
    assert engine.submit(Rerank(1, "world", [document])).prompt_tokens == expected


@pytest.mark.parametrize(("separator", "markers"), [("[SEP]", 3), ("</s>", 4)])
def test_only_robertas_separator_is_doubled(tmp_path, monkeypatch, separator, markers):
    pieces = [separator if piece == "[SEP]" else piece for piece in WORD_PIECES]
    monkeypatch.setattr(tiny_models, "WORD_PIECES", pieces)
    engine = start(write_reranker(tmp_path / "model.gguf"), "rerank")
    assert engine.submit(Rerank(1, "lamp", ["hello"])).prompt_tokens == 2 + markers


def test_a_context_too_small_for_the_template_is_explained(tmp_path):
    engine = start(write_reranker(tmp_path / "model.gguf", "qwen3"), "rerank", context=8)
    with pytest.raises(InvalidRequestError, match="context=N"):
        rerank(engine, "lamp", "hello")
