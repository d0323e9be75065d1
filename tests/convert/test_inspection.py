"""What kind of model a GGUF file is, in the shapes that other converters write."""

import gguf
import llama_cpp
import numpy as np
import pytest

from appliance.models.formats.registry import inspect
from tests.convert.running import loaded
from tests.support import tiny_models

POOLING = gguf.PoolingType


def write_outline(path, architecture, pooling, tensors):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_embedding_length(64)
    writer.add_block_count(2)
    writer.add_head_count(4)
    writer.add_chat_template(tiny_models.CHATML)
    if pooling is not None:
        writer.add_pooling_type(pooling)
    for name in ("token_embd.weight", *tensors):
        writer.add_tensor(name, np.zeros(64, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize(
    ("architecture", "pooling", "tensors", "kind", "has_kv_cache"),
    [
        ("nomic-bert", POOLING.MEAN, [], "embedding", False),
        ("bert", None, [], "embedding", False),
        ("bert", POOLING.CLS, ["cls.weight"], "embedding", False),
        ("gemma-embedding", POOLING.MEAN, ["dense_2.weight"], "embedding", False),
        ("qwen3", POOLING.LAST, [], "embedding", True),
        ("bert", None, ["cls.weight", "cls.output.weight"], "reranking", False),
        ("jina-bert-v2", None, ["cls.weight"], "reranking", False),
        ("qwen3", POOLING.RANK, ["cls.output.weight"], "reranking", True),
        ("qwen3", POOLING.NONE, [], "chat", True),
    ],
)
def test_kinds(tmp_path, architecture, pooling, tensors, kind, has_kv_cache):
    info = inspect(write_outline(tmp_path / "model.gguf", architecture, pooling, tensors))
    assert (info.kind, info.dimensions, info.heads) == (kind, 64, 4)
    assert info.kv_per_token == (256 if has_kv_cache else 0)


@pytest.mark.parametrize(
    ("markers", "infills"),
    [
        (["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"], True),
        (["<fim_prefix>", "<fim_suffix>", "<fim_middle>"], True),
        ([f"<\uff5cfim▁{part}\uff5c>" for part in ("begin", "hole", "end")], True),
        (["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_centre|>"], False),
    ],
)
def test_infilling_is_found_where_llama_cpp_finds_it(tmp_path, monkeypatch, markers, infills):
    monkeypatch.setattr(tiny_models, "TOKENS", [*tiny_models.TOKENS, *markers])
    [path] = tiny_models.write_gguf(tmp_path / "model.gguf")
    with loaded(path, vocab_only=True) as model:
        vocab = llama_cpp.llama_model_get_vocab(model.model)
        ids = [getattr(llama_cpp, f"llama_vocab_fim_{it}")(vocab) for it in ("pre", "suf", "mid")]
    assert inspect(path).infills == (min(ids) >= 0) == infills
