"""Bad files for fastllm, which would end, crash or silently mislead it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.core.errors import BadModelError
from appliance.engines.fastllm import flm
from appliance.engines.fastllm.shape import Shape
from appliance.models.formats.registry import inspect
from tests.support import fastllm
from tests.support.daemon import error_of
from tests.support.npu import Board


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Board(tmp_path_factory.mktemp("fastllm")) as daemon:
        fastllm.place(daemon)
        yield daemon


@pytest.fixture(scope="module")
def folder(daemon, tmp_path_factory):
    """A checkpoint, with the good.flm that fastllm saves it as."""
    folder = tmp_path_factory.mktemp("checkpoint")
    daemon.text(fastllm.add(daemon, "good", fastllm.write_checkpoint(folder), "int8"), max_tokens=1)
    daemon.unload_all()
    (saved,) = daemon.models.glob("good/.*/*.flm")
    (folder / "good.flm").write_bytes(saved.read_bytes())
    return folder


def test_a_saved_file_is_described(folder):
    info = inspect(folder / "good.flm")
    assert (info.architecture, info.quant, info.kind) == ("llama", "int8", "chat")
    assert info.parameters == inspect(folder / "model.safetensors").parameters


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda good: b"", "is empty"),
        (lambda good: b"junk" * 1000, "is damaged, or no model of fastllm's"),
        (lambda good: good[:100], "is truncated"),
        (lambda good: good[:-1], "is truncated"),
        (
            lambda good: good.replace(b"vocab_size\3\0\0\x00320", b"vocab_size\3\0\0\x00300"),
            "damaged",
        ),
        (lambda good: good.replace(b"hidden_size", b"hidden_sise"), "does not describe"),
    ],
)
def test_a_bad_flm_file_is_named_as_such(folder, damage, message):
    (folder / "bad.flm").write_bytes(damage((folder / "good.flm").read_bytes()))
    assert message in inspect(folder / "bad.flm").problem


@given(st.integers(0, 700), st.binary(min_size=1, max_size=4))
def test_no_damage_to_a_header_is_more_than_a_bad_model(folder, offset, junk):
    good = (folder / "good.flm").read_bytes()
    (folder / "bad.flm").write_bytes(good[:offset] + junk + good[offset + len(junk) :])
    try:
        assert flm.read(folder / "bad.flm").parameters
    except BadModelError as error:
        assert "bad.flm" in error.message


def test_an_flm_file_needs_its_tokenizer(daemon, folder, tmp_path):
    (tmp_path / "alone.flm").write_bytes((folder / "good.flm").read_bytes())
    assert "--tokenizer DIR" in daemon.refuses("import", tmp_path / "alone.flm")


@pytest.mark.parametrize(
    ("variant", "changes", "message"),
    [
        ("llama3", {}, "rope scaling of type llama3"),
        ("qwen2-yarn", {}, "rope scaling of type yarn"),
        ("llama-biases", {}, "biases in a Llama model"),
        ("llama", {"head_dim": 64}, "head_dim"),
        ("stablelm", {}, "not offered for stablelm"),
        ("llama", {"vocab_size": 280}, "The tokenizer has 283 tokens"),
    ],
)
def test_what_fastllm_would_compute_wrongly_is_refused(tmp_path, variant, changes, message):
    fastllm.write_checkpoint(tmp_path, variant, **changes)
    assert message in inspect(tmp_path / "model.safetensors").problem


def test_an_adapter_has_to_be_plain_lora(tmp_path):
    fastllm.write_lora(tmp_path / "dora", use_dora=True)
    assert "use_dora" in inspect(tmp_path / "dora/adapter_model.safetensors").problem


def test_a_bad_folder_is_not_imported(daemon, tmp_path):
    fastllm.write_checkpoint(tmp_path)
    weights, command = tmp_path / "model.safetensors", ("import", tmp_path, "--engine", "fastllm")
    assert "float16, int8, int4" in daemon.refuses(*command, "--quant", "q4_k_m")
    weights.write_bytes(weights.read_bytes()[:-100])
    assert "cut short" in daemon.refuses(*command)
    weights.unlink()
    assert "holds no GGUF" in daemon.refuses(*command)


@pytest.mark.parametrize("file", ["model.safetensors", "good.flm"])
@pytest.mark.parametrize("harm", ["truncated", "missing"])
def test_harm_after_the_import_is_found_before_fastllm_reads(daemon, folder, file, harm):
    name = f"{harm}-{file.partition('.')[2]}"
    files = [folder / file, *folder.glob("*.json")]
    daemon.send("/imports", files, name=name, engine="fastllm")
    path = daemon.models / name / file
    if harm == "missing":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:-100])
    message = error_of(daemon.complete(name), 422)["message"]
    assert file in message or "no .safetensors file" in message


def test_an_empty_prompt_is_refused(daemon, folder):
    for prompt in ("", []):
        assert "prompt" in error_of(daemon.complete("good", prompt), 400)["message"]
    daemon.unload_all()


def test_int4_groups_divide_every_width(folder):
    config = json.loads((folder / "config.json").read_text())
    smollm = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9}
    assert Shape.of(config, "").int4_group == 128
    assert Shape.of(config | smollm, "").int4_group == 64
