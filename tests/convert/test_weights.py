import json
import tracemalloc
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from appliance.models.convert.architectures import ARCHITECTURES, architecture_of
from appliance.models.convert.pipeline import convert
from tests.convert.checkpoints import CONFIGS, weights_for, write_checkpoint
from tests.convert.running import converted, ignore_progress, last_logits, metadata

LOGITS = json.loads((Path(__file__).parents[1] / "fixtures/logits.json").read_text())
TOLERANCE = 0.01  # llama.cpp keeps keys and values in f16.


@pytest.mark.parametrize("variant", CONFIGS)
def test_logits_are_those_of_transformers(tmp_path, variant):
    model = converted(write_checkpoint(tmp_path / "model", CONFIGS[variant]))
    assert_allclose(last_logits(model), LOGITS[variant], atol=TOLERANCE)


def test_every_architecture_that_writes_has_recorded_logits():
    recorded = {architecture_of(CONFIGS[variant]).name for variant in LOGITS}
    assert recorded == {it.name for it in ARCHITECTURES if not it.encoder}


@pytest.mark.parametrize(("dtype", "shards"), [("F16", 1), ("BF16", 1), ("F32", 3), ("BF16", 4)])
def test_how_weights_are_stored_makes_no_difference(tmp_path, dtype, shards):
    plain = converted(write_checkpoint(tmp_path / "plain"))
    other = converted(write_checkpoint(tmp_path / "other", dtype=dtype, shards=shards))
    assert other.read_bytes() == plain.read_bytes()


@pytest.mark.parametrize("variant", ["llama3", "gpt2"])
@pytest.mark.parametrize(("quant", "tolerance"), [("f16", 0.02), ("bf16", 0.1), ("q8_0", 0.2)])
def test_lower_precisions_stay_close(tmp_path, variant, quant, tolerance):
    model = converted(write_checkpoint(tmp_path / "model", CONFIGS[variant]), quant)
    assert_allclose(last_logits(model), LOGITS[variant], atol=tolerance)


@pytest.mark.parametrize("names", [["lm_head"], ["lm_head", "model.embed_tokens"]])
def test_a_tied_embedding_may_be_stored_under_either_name(tmp_path, names):
    config = CONFIGS["llama-tied"]
    weights = weights_for(config)
    embedding = weights.pop("model.embed_tokens.weight")
    weights |= {f"{name}.weight": embedding for name in names}
    model = converted(write_checkpoint(tmp_path / "model", config, weights=weights))
    assert_allclose(last_logits(model), LOGITS["llama-tied"], atol=TOLERANCE)


def test_context_ends_where_a_sliding_window_would_start(tmp_path):
    config = CONFIGS["mistral-head-dim"] | {"sliding_window": 100}
    sliding = converted(write_checkpoint(tmp_path / "sliding", config))
    switched_off = converted(write_checkpoint(tmp_path / "off", CONFIGS["qwen2"]))
    assert metadata(sliding)["llama.context_length"] == "100"
    assert metadata(switched_off)["qwen2.context_length"] == "256"


def test_a_large_tensor_is_never_whole_in_memory(tmp_path):
    config = CONFIGS["llama"] | {"intermediate_size": 150_000, "num_hidden_layers": 1}
    checkpoint = write_checkpoint(tmp_path / "model", config, dtype="BF16")
    tracemalloc.start()
    try:
        convert(checkpoint, tmp_path / "model.gguf", "f16", ignore_progress)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 150_000 * config["hidden_size"] * 4 / 2


def test_progress_rises_to_the_end_of_each_stage_and_only_the_target_is_left(tmp_path):
    stages = {}
    convert(
        write_checkpoint(tmp_path / "model"),
        tmp_path / "model.partial",
        "q4_0",
        lambda stage, fraction: stages.setdefault(stage, []).append(fraction),
    )
    assert list(stages) == ["checking", "converting", "quantising"]
    for fractions in (stages["converting"], stages["quantising"]):
        assert fractions == sorted(fractions)
        assert 0 <= fractions[0] < fractions[-1] == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "model.partial"]
