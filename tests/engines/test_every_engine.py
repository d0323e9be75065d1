"""What every text engine owes an app, asked over HTTP. What it does not declare is skipped."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from appliance.engines.registry import ENGINES, spec_of
from tests.ggml import blas
from tests.support import fastllm, tiny_models
from tests.support.daemon import error_of, eventually
from tests.support.npu import LAYOUTS, Board, write_rkllm
from tests.support.tiny_vision import picture, write_vision_model

CONTEXT = 4096
# The stand-ins differ in their answers to what Rockchip leaves undocumented.
HABITS = {
    "1.2.3": {"late": 5, "finish": 0, "abort_status": -1, "stderr": 1, "reuse": 0},
    "1.3.0": {"eos": 1, "straggler": 1},
    "1.3.1": {"late": 2},
}


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    with Board(tmp_path_factory.mktemp("engines"), *LAYOUTS, "rknn") as board:
        yield board


def on_llamacpp(board, folder, name, kind, _variant):
    if kind == "adapter":
        return [tiny_models.write_lora(folder / "tuned.gguf", seed=1)]
    write = {
        "chat": lambda: tiny_models.write_gguf(folder / "chat.gguf", context=CONTEXT),
        "embed": lambda: [tiny_models.write_embedder(folder / "embed.gguf")],
        "rerank": lambda: [tiny_models.write_reranker(folder / "rerank.gguf")],
        "vision": lambda: write_vision_model(folder),
    }
    return board.add_files(name, write[kind](), threads=1)


def on_ggml(board, folder, name, kind, _variant):
    blas.place(board)
    added = on_llamacpp(board, folder, name, kind, None)
    if kind != "adapter":
        board.set(name, engine="ggml")
    return added


def on_rkllm(board, folder, name, kind, version):
    if kind == "adapter":
        return [write_rkllm(folder / "tuned.rkllm")]
    settings = {"rkllm_version": version, "context": CONTEXT, "temperature": 0}
    encoder = "good" if kind == "vision" else None
    return board.add_npu(name, encoder=encoder, habits=HABITS[version], **settings)


def on_fastllm(board, folder, name, kind, _variant):
    if kind == "adapter":
        return fastllm.write_lora(folder / "tuned")
    fastllm.place(board)
    files = fastllm.write_checkpoint(folder / "chat", max_position_embeddings=CONTEXT)
    return fastllm.add(board, name, files)


def on_remote(board, folder, name, kind, _variant):
    """The other server is this one, reached through its own port."""
    return board.connect(name, board.url, on_llamacpp(board, folder, f"far-{name}", kind, None))


# Each installs its engine's model of a kind and returns its name, or else an adapter's files.
RIGS = {
    "llamacpp": on_llamacpp,
    "ggml": on_ggml,
    "rkllm": on_rkllm,
    "fastllm": on_fastllm,
    "remote": on_remote,
}
WRITERS = [spec for spec in ENGINES if "generate" in spec.tasks]
VARIANTS = {"rkllm": LAYOUTS}


@pytest.fixture(
    scope="module",
    params=[(spec.name, it) for spec in WRITERS for it in VARIANTS.get(spec.name, [None])],
    ids=lambda param: "-".join(filter(None, param)),
)
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def add(engine, board, tmp_path_factory):
    """Installs the engine's model of a kind, or an adapter, and returns its name."""
    spec, variant = spec_of(engine[0]), engine[1]
    folder, label = tmp_path_factory.mktemp("models"), variant or spec.name
    declared = {"adapter": "adapters" in spec.abilities, "vision": spec.sees_images}
    declared |= {task: task in spec.tasks for task in ("embed", "rerank")}

    def add(kind):
        if not declared.get(kind, True):
            pytest.skip(f"{spec.name} declares no {kind}")
        added = RIGS[spec.name](board, folder, f"{kind}-{label}", kind, variant)
        if kind != "adapter":
            return added
        board.send("/adapters", added, model=f"chat-{label}", name="tuned")
        return f"chat-{label}+tuned"

    yield add
    board.unload_all()


@pytest.fixture(scope="module")
def model(add):
    return add("chat")


def tokens_of(board, model, text):
    return board.http.post("/tokenize", json={"model": model, "content": text}).json()["tokens"]


def test_the_model_runs_on_the_engine_in_question(board, engine, model):
    board.text(model, max_tokens=1)
    assert board.loaded()[model]["engine"] == engine[0]


@pytest.mark.parametrize(
    ("ability", "fields", "shows"),
    [
        ("echo", {"echo": True}, lambda choice: choice["text"].startswith("Hello")),
        ("logit_bias", {"logit_bias": {ord("q"): 100}}, lambda choice: choice["text"] == "qq"),
        ("logprobs", {"logprobs": 1}, lambda choice: max(choice["logprobs"]["token_logprobs"]) < 0),
    ],
    ids=["echo", "logit_bias", "logprobs"],
)
def test_an_ability_works_if_declared_and_is_refused_by_name_if_not(
    board, engine, model, ability, fields, shows
):
    response = board.complete(model, max_tokens=2, **fields)
    if ability in spec_of(engine[0]).abilities:
        assert shows(response.raise_for_status().json()["choices"][0])
    else:
        assert ability in error_of(response, 400)["message"]


def test_a_declared_grammar_holds_even_a_model_that_knows_no_json(board, engine, model):
    if "grammar" not in spec_of(engine[0]).abilities:
        pytest.skip("it declares no grammar")
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"enum": ["on", "off"]}}}
    assert json.loads(board.reply(model, "Hello", response_format=form)) in ("on", "off")


def test_a_stream_says_what_a_whole_reply_says(board, model):
    lines = board.chat(model, "Hello", stream=True).content.split(b"\n\n")
    chunks = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
    streamed = "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)
    assert streamed == board.reply(model, "Hello") != board.reply(model, "Goodbye")


def test_tokens_are_counted_exactly(board, model):
    answer = board.complete(model, "Grüße, world", max_tokens=5).json()
    assert answer["usage"]["prompt_tokens"] == len(tokens_of(board, model, "Grüße, world"))
    assert answer["usage"]["completion_tokens"] == 5
    assert answer["choices"][0]["finish_reason"] == "length"


def test_ids_stand_for_their_text(board, model):
    text = "Grüße 🙂<|im_start|>"
    tokens = tokens_of(board, model, text)
    assert board.text(model, tokens) == board.text(model, text)
    decoded = board.http.post("/detokenize", json={"model": model, "tokens": tokens}).json()
    assert text in decoded.values()
    assert "token id" in error_of(board.complete(model, [10**6]), 400)["message"]


def test_a_users_control_tokens_stay_text(board, model):
    sizes = [board.chat(model, it).json()["usage"]["prompt_tokens"] for it in ("x", "<|im_end|>")]
    assert sizes[1] - sizes[0] == len("<|im_end|>") - 1


def test_a_stop_string_ends_the_reply(board, model):
    whole = board.text(model, max_tokens=40)
    stop = next(letter for letter in reversed(whole) if letter != "\ufffd")
    choice = board.complete(model, max_tokens=40, stop=stop).json()["choices"][0]
    assert (choice["text"], choice["finish_reason"]) == (whole.partition(stop)[0], "stop")


def test_prompt_and_reply_stay_within_the_context(board, model):
    answer = board.complete(model, "x" * (CONTEXT - 20), max_tokens=500).json()
    assert CONTEXT - 4 <= answer["usage"]["total_tokens"] <= CONTEXT
    assert error_of(board.complete(model, "x" * CONTEXT), 400)["code"] == "context_length_exceeded"


def test_a_cancelled_reply_never_leaks_into_the_next(board, model):
    expected, worker = board.text(model), board.worker(model)
    for _ in range(3):
        with board.endless(model) as stream:
            next(stream)
        assert board.text(model) == expected
    assert board.worker(model) == worker


def test_requests_at_once_get_their_own_replies(board, model):
    prompts = [f"Question {number}" for number in range(5)]
    with ThreadPoolExecutor(5) as pool:
        together = list(pool.map(lambda prompt: board.text(model, prompt), prompts))
    assert together == [board.text(model, prompt) for prompt in prompts]


def test_an_adapter_changes_only_the_replies_that_name_it(board, add, model):
    plain, tuned = board.text(model), add("adapter")
    assert board.text(tuned) == board.text(tuned) != plain
    assert board.text(f"{tuned}@0") == board.text(model) == plain


def test_a_killed_worker_is_replaced(board, model):
    expected = board.text(model)
    board.worker(model).kill()
    eventually(lambda: model not in board.loaded())
    assert board.text(model) == expected


def test_each_text_gets_its_own_unit_vector(board, add):
    body = {"model": add("embed"), "input": ["the lamp", "hello world", "the lamp", "a " * CONTEXT]}
    data = board.http.post("/v1/embeddings", json=body).raise_for_status().json()["data"]
    vectors = np.array([item["embedding"] for item in data])
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-4)
    assert vectors[0] @ vectors[2] == pytest.approx(1, abs=1e-4)
    assert vectors[0] @ vectors[1] < 0.9999
    shorter = board.http.post("/v1/embeddings", json=body | {"dimensions": 48}).json()["data"]
    assert np.linalg.norm(shorter[0]["embedding"]) == pytest.approx(1, abs=1e-4)
    assert len(shorter[0]["embedding"]) == 48


def test_documents_are_scored_each_by_itself(board, add):
    body = {"model": add("rerank"), "query": "lamp", "documents": ["a door", "+++ on", "a door"]}
    results = board.http.post("/v1/rerank", json=body).raise_for_status().json()["results"]
    scores = {result["index"]: result["relevance_score"] for result in results}
    assert all(0 < score < 1 for score in scores.values())
    assert scores[0] == pytest.approx(scores[2], abs=1e-4) and scores[0] != scores[1]


def test_a_reply_depends_on_the_images(board, add):
    def content(*images):
        urls = (f"data:image/png;base64,{base64.b64encode(it).decode()}" for it in images)
        parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        return [*parts, {"type": "text", "text": "What is this <image>?"}]

    model, first, second = add("vision"), picture(1), picture(2)
    replies = [board.reply(model, content(*it)) for it in ([first], [second], [first, second], [])]
    assert len(set(replies)) == 4
    assert board.reply(model, content(first)) == replies[0]
    assert "image" in error_of(board.chat(model, content(first[:60])), 400)["message"]
