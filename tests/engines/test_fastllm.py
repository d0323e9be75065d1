"""What is particular to fastllm, on its real library. test_every_engine.py has the rest."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.convert.checkpoints import PROMPT
from tests.support import fastllm, hub
from tests.support.daemon import error_of
from tests.support.npu import Board

GREEDY = json.loads((Path(__file__).parents[1] / "fixtures/greedy.json").read_text())


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Board(tmp_path_factory.mktemp("fastllm")) as daemon:
        fastllm.place(daemon)
        yield daemon


@pytest.fixture(autouse=True)
def unloaded_afterwards(daemon):
    """A loaded model's threads spin."""
    yield
    daemon.unload_all()


def add(daemon, folder, variant="llama", precision="float16", settings=None, **config):
    files = fastllm.write_checkpoint(folder / "checkpoint", variant, **config)
    return fastllm.add(daemon, folder.name.lower(), files, precision, **settings or {})


def saved_copies(daemon, model):
    return list((daemon.models / model).glob(".*/*"))


def scores(daemon, model, prompt=PROMPT):
    response = daemon.complete(model, prompt, max_tokens=3, logprobs=2).raise_for_status()
    return response.json()["choices"][0]["logprobs"]["token_logprobs"]


def test_smollm_answers_from_a_folder_and_from_its_saved_file(daemon):
    folder, case = hub.checkpoint(hub.SMOLLM), GREEDY[hub.SMOLLM][0]
    daemon.run("import", folder, "--name", "smol", "--engine", "FastLLM", "--quant", "F16")
    daemon.set("smol", threads=1)
    answer = daemon.text("smol", case["prompt"], max_tokens=3)
    assert len(answer.split()) > 1 and case["text"].startswith(answer)
    daemon.unload_all()

    (saved,) = saved_copies(daemon, "smol")
    daemon.run("import", saved, "--name", "saved", "--tokenizer", folder)
    daemon.set("saved", threads=1, low_memory=True)
    assert daemon.text("saved", case["prompt"], max_tokens=3) == answer
    assert daemon.loaded()["saved"]["engine"] == "fastllm"
    for name in ("smol", "saved"):
        daemon.admin.delete(f"/models/{name}")
        assert not (daemon.models / name).exists()


@pytest.mark.parametrize(
    ("variant", "config"),
    [
        ("llama-tied", {"shards": 3}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 4, "rope_theta": 50}}),
        ("qwen2", {"hidden_size": 256}),
        ("qwen3", {}),
    ],
)
def test_log_probabilities_are_those_of_llama_cpp(daemon, tmp_path, variant, config):
    model = add(daemon, tmp_path, variant, **config)
    daemon.send("/imports", sorted((tmp_path / "checkpoint").iterdir()), name=model, quant="f32")
    from_folder = scores(daemon, model)
    assert daemon.loaded()[model]["engine"] == "fastllm"
    daemon.unload_all()
    assert scores(daemon, model) == pytest.approx(from_folder, abs=1e-4)
    daemon.set(model, engine="llamacpp")
    assert scores(daemon, model) == pytest.approx(from_folder, abs=0.05)


def test_a_checkpoint_is_saved_once_for_each_precision_and_again_if_damaged(daemon, tmp_path):
    model, sizes = add(daemon, tmp_path), []
    for precision in ("float16", "int8"):
        daemon.set(model, precision=precision)
        expected = daemon.text(model, max_tokens=2)
        (saved,) = saved_copies(daemon, model)
        sizes.append(saved.stat().st_size)
    assert sizes[0] > sizes[1]
    written = saved.stat().st_mtime_ns
    daemon.unload_all()
    assert daemon.text(model, max_tokens=2) == expected and saved.stat().st_mtime_ns == written
    daemon.unload_all()
    saved.write_bytes(saved.read_bytes()[:-9])
    assert daemon.text(model, max_tokens=2) == expected and saved.stat().st_size == sizes[1]


def test_int4_groups_fit_widths_that_128_does_not_divide(daemon, tmp_path):
    model = add(daemon, tmp_path, hidden_size=192, intermediate_size=96)

    def likeliest(count):
        answer = daemon.complete(model, PROMPT, max_tokens=1, logprobs=count).json()
        return set(answer["choices"][0]["logprobs"]["top_logprobs"][0])

    exact = likeliest(1)
    daemon.set(model, precision="int4")
    assert exact < likeliest(4)
    assert "at each load" in str(daemon.get(f"/models/{model}")["notes"])


@pytest.mark.parametrize(
    ("variant", "config"),
    [("qwen3", {}), ("llama", {"num_attention_heads": 1, "num_key_value_heads": 1})],
)
def test_replies_that_share_a_batch_are_what_they_would_be_alone(daemon, tmp_path, variant, config):
    model = add(daemon, tmp_path, variant, max_position_embeddings=8192, **config)
    asks = [
        lambda: daemon.text(model, "One"),
        lambda: daemon.text(model, "The second"),
        lambda: [round(score, 2) for score in scores(daemon, model)],
    ]
    alone = [ask() for ask in asks]
    with daemon.endless(model, max_tokens=8000) as stream, ThreadPoolExecutor(3) as pool:
        next(stream)
        assert list(pool.map(lambda ask: ask(), asks)) == alone
    assert "one reply at a time" not in str(daemon.get(f"/models/{model}")["notes"])


def test_a_long_reply_steps_aside_and_then_goes_on_as_it_would_have(daemon, tmp_path):
    model = add(daemon, tmp_path, max_position_embeddings=8192)
    assert "one reply at a time" in str(daemon.get(f"/models/{model}")["notes"])
    key = daemon.admin.post("/keys", json={"name": "voice", "priority": "high"}).json()["key"]
    short, whole = daemon.text(model, "Hi"), daemon.text(model, "Count:", max_tokens=24)
    with daemon.endless(model) as stream:
        text = next(stream)["choices"][0]["text"]
        body = {"model": model, "prompt": "Hi", "temperature": 0, "max_tokens": 8}
        headers = {"Authorization": f"Bearer {key}"}
        urgent = daemon.http.post("/v1/completions", json=body, headers=headers)
        assert urgent.json()["choices"][0]["text"] == short
        assert len(daemon.get("/requests")) == 1
        while len(text) < len(whole):
            text += next(stream)["choices"][0]["text"]
    assert text.startswith(whole)


def test_an_end_token_ends_the_reply_unless_it_is_ignored(daemon, tmp_path):
    model = add(daemon, tmp_path)
    first = daemon.complete(model, max_tokens=1).json()["choices"][0]
    assert first["finish_reason"] == "length"
    daemon.unload_all()
    ends = {"eos_token_id": list(range(200))}
    (daemon.models / model / "generation_config.json").write_text(json.dumps(ends))
    assert daemon.complete(model, max_tokens=50).json()["choices"][0]["finish_reason"] == "stop"
    for limit in (0, 5):
        answer = daemon.complete(model, max_tokens=limit, ignore_eos=True).json()
        assert answer["usage"]["completion_tokens"] == limit


def test_sampling_varies_and_top_k_narrows_it(daemon, tmp_path):
    model = add(daemon, tmp_path)
    hot = {"temperature": 5, "top_p": 1, "max_tokens": 4, "ignore_eos": True}
    assert len({daemon.text(model, top_k=0, **hot) for _ in range(3)}) > 1
    assert daemon.text(model, top_k=1, **hot) == daemon.text(model, max_tokens=4)


def test_threads_and_devices_are_the_owners_choice(daemon, tmp_path):
    model = add(daemon, tmp_path, settings={"device_map": "CPU=2"})
    daemon.text(model, max_tokens=1)
    few = daemon.worker(model).num_threads()
    daemon.set(model, threads=2)
    daemon.admin.put(f"/loaded/{model}").raise_for_status()
    daemon.text(model, max_tokens=1)
    assert daemon.worker(model).num_threads() == few + 1
    daemon.set(model, device_map="cuda:0=3, cpu=1")
    assert "no device cuda:0" in error_of(daemon.complete(model), 503)["message"]


def test_an_adapter_comes_as_a_peft_folder_and_has_to_fit(daemon, tmp_path):
    model = add(daemon, tmp_path)
    fastllm.write_lora(tmp_path / "Pirate", lora_alpha=8)
    assert f"{model}+pirate is ready" in daemon.run("adapter", "add", model, tmp_path / "Pirate")
    daemon.send("/adapters", fastllm.write_lora(tmp_path / "a"), model=model, name="double")
    daemon.send("/adapters", fastllm.write_lora(tmp_path / "b", width=64), model=model, name="odd")
    plain, worker = scores(daemon, model), daemon.worker(model)
    with daemon.endless(model) as stream:  # The weights change right after an abort.
        next(stream)
    assert scores(daemon, f"{model}+pirate@2") == scores(daemon, f"{model}+double") != plain
    assert "does not fit" in error_of(daemon.complete(f"{model}+odd"), 422)["message"]
    assert scores(daemon, model) == plain and daemon.worker(model) == worker


def test_fastllms_own_complaint_reaches_the_caller(daemon, tmp_path):
    """It prints the complaint, asks for a key and exits with status 0."""
    model = add(daemon, tmp_path)
    config = daemon.models / model / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_type": "nonesuch"}))
    message = error_of(daemon.complete(model), 500)["message"]
    assert "FastLLM Error" in message and "nonesuch" in message
