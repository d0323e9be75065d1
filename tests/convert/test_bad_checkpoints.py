import codecs
import errno
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from appliance.core.errors import BadModelError, DiskFullError
from appliance.models.convert.architectures import architecture_of
from appliance.models.convert.pipeline import convert
from tests.convert.checkpoints import (
    CONFIGS,
    byte_level_tokenizer,
    weights_for,
    write_checkpoint,
    write_json,
)
from tests.convert.running import converted

LLAMA = CONFIGS["llama"]
SHARD, INDEX = "model-00002-of-00002.safetensors", "model.safetensors.index.json"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture
def checkpoint(tmp_path):
    return write_checkpoint(tmp_path / "model", shards=2)


def assert_refused(checkpoint, message):
    with pytest.raises(BadModelError, match=message):
        converted(checkpoint, "f16")
    assert list(checkpoint.parent.iterdir()) == [checkpoint]


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", SHARD])
def test_a_missing_file_is_named(checkpoint, name):
    (checkpoint / name).unlink()
    assert_refused(checkpoint, f"has no {name}")


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", INDEX, SHARD])
@pytest.mark.parametrize("length", [0, 5, 50, -1])
def test_a_truncated_file_is_named(checkpoint, name, length):
    (checkpoint / name).write_bytes((checkpoint / name).read_bytes()[:length])
    assert_refused(checkpoint, f"{name} is damaged")


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json", "generation_config.json"])
@pytest.mark.parametrize(
    "content", [b"[]", b"\xff\xfe{}", b'{"a":' * 100_000], ids=["list", "utf-16", "deep"]
)
def test_malformed_json_is_named(checkpoint, name, content):
    (checkpoint / name).write_bytes(content)
    assert_refused(checkpoint, f"{name} is damaged")


@pytest.mark.parametrize("name", ["tokenizer.json", SHARD])
def test_an_lfs_pointer_is_recognised(checkpoint, name):
    (checkpoint / name).write_bytes(LFS_POINTER)
    assert_refused(checkpoint, "git lfs pull")


def test_a_byte_order_mark_is_harmless(checkpoint):
    before = converted(checkpoint).read_bytes()
    for file in checkpoint.glob("*.json"):
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes())
    assert converted(checkpoint).read_bytes() == before


def test_the_index_cannot_reach_outside_the_folder(checkpoint):
    for name in (f"../model/{SHARD}", str(checkpoint / SHARD)):
        write_json(checkpoint / INDEX, {"weight_map": {UP: name}})
        assert_refused(checkpoint, "outside the folder")


def test_two_sets_of_weights_are_not_mixed(checkpoint):
    (checkpoint / INDEX).unlink()
    shutil.copy(checkpoint / SHARD, checkpoint / "copy.safetensors")
    assert_refused(checkpoint, "only one set of weights")


def test_pickled_weights_are_refused(tmp_path):
    checkpoint = write_checkpoint(tmp_path / "model")
    (checkpoint / "model.safetensors").rename(checkpoint / "pytorch_model.bin")
    assert_refused(checkpoint, "pickle")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"architectures": ["GemmaForCausalLM"]}, "GemmaForCausalLM.*Qwen3ForCausalLM.*a GGUF"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "cannot be converted"),
        ({"architectures": None, "model_type": None}, "names no architecture"),
        ({"quantization_config": {"quant_method": "awq"}}, r"already quantised \(awq\)"),
        ({"hidden_act": "relu"}, "hidden_act to 'relu'"),
        ({"hidden_size": None}, "missing required field `hidden_size`"),
        ({"hidden_size": "64"}, "hidden_size"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"num_key_value_heads": 3}, "heads do not divide"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"num_hidden_layers": 3}, "lacks the tensor layers.2"),
        ({"num_hidden_layers": 1}, "holds model.layers.1"),
        ({"vocab_size": 2**30}, r"embed_tokens.weight has the shape \[320, 64\]"),
        ({"rope_scaling": "yarn"}, "rope settings"),
        ({"rope_scaling": {"type": "longrope"}}, "longrope"),
        ({"rope_scaling": {"type": "yarn", "beta_fast": 4}}, "yarn scaling with unusual"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
    ],
)
def test_a_config_that_cannot_be_honoured(checkpoint, change, message):
    write_json(checkpoint / "config.json", LLAMA | change)
    assert_refused(checkpoint, message)


def test_model_type_stands_in_for_the_class():
    assert architecture_of({"model_type": "mistral"}).name == "llama"


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (1e6, "--quant bf16")])
def test_weights_that_f16_cannot_hold(tmp_path, value, message):
    weights = weights_for(LLAMA)
    weights[UP][3, 3] = value
    assert_refused(write_checkpoint(tmp_path / "model", weights=weights), message)


def test_integer_weights_are_refused(tmp_path):
    assert_refused(write_checkpoint(tmp_path / "model", dtype="I8"), "stored as I8")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"type": "Unigram", "vocab": [["a", 0.0]]}, "Unigram"),
        ({"vocab": {"a": 10**12}}, "the model has only 320"),
        ({"vocab": {"<think>": 0}}, "two ids"),
        ({"byte_fallback": True}, "lacks the byte token"),
        ({"merges": ["no such"]}, "tokenizer.json is damaged"),
        ({"merges": []}, "cannot load the checkpoint's tokenizer"),
    ],
)
def test_a_tokenizer_that_does_not_fit(checkpoint, model, message):
    write_json(checkpoint / "tokenizer.json", byte_level_tokenizer(model=model))
    assert_refused(checkpoint, message)


def test_too_little_disk_is_noticed_before_writing(checkpoint, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(DiskFullError, match=r"needs \d+ kB of disk, and 1 kB is free"):
        converted(checkpoint, "q4_0")


def test_a_disk_that_fills_halfway_leaves_nothing_behind(checkpoint, tmp_path):
    def fill_the_disk(stage, fraction):
        if fraction > 0.5:
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(DiskFullError):
        convert(checkpoint, tmp_path / "model.gguf", "f16", fill_the_disk)
    assert list(tmp_path.iterdir()) == [checkpoint]
