import gguf
import pytest

from appliance.core.errors import BadModelError
from appliance.models.convert.pipeline import default_quant
from appliance.models.formats.gguf_header import read_header
from appliance.models.formats.registry import inspect
from tests.convert.checkpoints import byte_level_tokenizer, write_json
from tests.convert.encoders import (
    BERT,
    CROSS_ENCODER,
    wordpiece_tokenizer,
    write_bert,
    write_pooling,
    write_qwen3_embedder,
)
from tests.convert.running import converted

MEAN = {"pooling_mode_mean_tokens": True}


@pytest.fixture
def folder(tmp_path):
    return write_bert(tmp_path / "bert")


def assert_refused(folder, reason):
    with pytest.raises(BadModelError, match=reason):
        converted(folder)


def test_a_bare_bert_pools_by_the_mean_over_all_its_positions(folder):
    metadata = read_header(converted(folder)).metadata
    assert metadata["bert.pooling_type"] == gguf.PoolingType.MEAN
    assert metadata["bert.context_length"] == BERT["max_position_embeddings"]
    assert default_quant(folder) == "f16"


def test_the_tokenizers_limit_is_the_window_where_no_other_is_stated(folder):
    write_json(folder / "tokenizer_config.json", {"model_max_length": 40})
    assert inspect(converted(folder)).context_limit == 40
    write_json(folder / "tokenizer_config.json", {"model_max_length": 10**30})
    assert inspect(converted(folder)).context_limit == BERT["max_position_embeddings"]


def test_a_cross_encoder_can_be_quantised(tmp_path):
    info = inspect(converted(write_bert(tmp_path / "bert", CROSS_ENCODER), "q8_0"))
    assert (info.kind, info.quant) == ("reranking", "q8_0")


@pytest.mark.parametrize("module", ["sentence_transformers.models.Dense", "custom.Normalize"])
def test_a_module_that_would_be_lost_is_refused(folder, module):
    assert_refused(write_pooling(folder, MEAN, module), f"lists {module}")


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"pooling_mode_max_tokens": True}, "pools by max_tokens"),
        (MEAN | {"pooling_mode_cls_token": True}, "pools by mean_tokens and cls_token"),
        ({"pooling_mode": ["cls", "mean"]}, "pools by cls and mean"),
        ({}, "no stated mode"),
        ([], "damaged"),
    ],
)
def test_other_poolings_are_refused(folder, settings, reason):
    assert_refused(write_pooling(folder, settings), reason)


def test_a_missing_pooling_file_is_not_guessed(tmp_path):
    folder = write_qwen3_embedder(tmp_path / "qwen3")
    (folder / "pooling.json").unlink()
    assert_refused(folder, "no 1_Pooling/config.json")


def test_a_classifier_is_no_reranker(tmp_path):
    config = CROSS_ENCODER | {"id2label": {"0": "sad", "1": "glad"}}
    assert_refused(write_bert(tmp_path / "bert", config), "2 classes")


def test_relative_positions_are_refused(tmp_path):
    config = BERT | {"position_embedding_type": "relative_key"}
    assert_refused(write_bert(tmp_path / "bert", config), "position_embedding_type")


def test_lower_casing_outside_the_tokenizer_is_refused(tmp_path):
    folder = write_bert(tmp_path / "bert", lowercase=False)
    write_json(folder / "sentence_bert_config.json", {"do_lower_case": True})
    assert_refused(folder, "do_lower_case")


@pytest.mark.parametrize(
    ("tokenizer", "reason"),
    [
        (wordpiece_tokenizer(handle_chinese_chars=False), "they differ on"),
        (wordpiece_tokenizer() | {"post_processor": None}, "they differ on"),
        (byte_level_tokenizer(), "only with WordPiece"),
    ],
)
def test_a_tokenizer_that_would_read_differently_is_refused(folder, tokenizer, reason):
    write_json(folder / "tokenizer.json", tokenizer)
    assert_refused(folder, reason)
