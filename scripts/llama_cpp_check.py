"""Prove a build of llama.cpp: a model must answer alike before and after it is quantised."""

import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from appliance.engines.llamacpp.model import Chunk, LlamaModel
from appliance.models.convert.native import quantize
from appliance.settings.model import Loading

# Each has kernels of its own, and other ones for a batch than for a single token.
_QUANTS = ("q8_0", "q4_0", "q4_k_m")
_BATCH = 64
_WIDTH = 256  # The K quants' block.
_MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
# Four bits keep about 0.98, and a wrong kernel next to nothing.
_LEAST_CORRELATION = 0.9


def _write_model(path: Path) -> None:
    """One layer of random weights, every matrix square."""
    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(_WIDTH)
    writer.add_context_length(_WIDTH)
    writer.add_block_count(1)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_head_count(4)
    writer.add_layer_norm_rms_eps(1e-6)
    for name in "token_embd", "output", *(f"blk.0.{matrix}" for matrix in _MATRICES):
        weights = random.normal(0, _WIDTH**-0.5, (_WIDTH, _WIDTH))
        writer.add_tensor(f"{name}.weight", weights.astype(np.float16))
    for name in "output_norm", "blk.0.attn_norm", "blk.0.ffn_norm":
        writer.add_tensor(f"{name}.weight", np.ones(_WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _logits(path: Path) -> NDArray[np.float32]:
    """After a batch, and after one token more."""
    model = LlamaModel(str(path), Loading(context=_WIDTH, parallel=1))
    model.decode([Chunk(0, 0, range(_BATCH), [_BATCH - 1])])
    after_batch = model.logits(_BATCH - 1).copy()
    model.decode([Chunk(0, _BATCH, [_BATCH], [0])])
    return np.concatenate([after_batch, model.logits(0)])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _write_model(original := Path(folder, "f16.gguf"))
        expected = _logits(original)
        for quant in _QUANTS:
            quantize(original, quantised := Path(folder, f"{quant}.gguf"), quant, lambda _: None)
            if not np.corrcoef(expected, _logits(quantised))[0, 1] >= _LEAST_CORRELATION:
                sys.exit(f"llama.cpp computes wrong results with {quant} weights.")


if __name__ == "__main__":
    main()
