"""A model of a realistic size with random weights. Reading a prompt costs the same as with any."""

from pathlib import Path

import gguf
import numpy as np

# The shape of Qwen2.5-1.5B.
_LAYERS, _WIDTH, _INNER, _HEADS, _KV_HEADS = 28, 1536, 8960, 12, 2
_KV_WIDTH = _WIDTH // _HEADS * _KV_HEADS
_MATRICES = {
    "attn_q": (_WIDTH, _WIDTH),
    "attn_k": (_KV_WIDTH, _WIDTH),
    "attn_v": (_KV_WIDTH, _WIDTH),
    "attn_output": (_WIDTH, _WIDTH),
    "ffn_gate": (_INNER, _WIDTH),
    "ffn_up": (_INNER, _WIDTH),
    "ffn_down": (_WIDTH, _INNER),
}
_Q4_0 = gguf.GGMLQuantizationType.Q4_0
_SCALE = 0.004


def write_random_model(path: Path, vocabulary_from: Path, context: int) -> None:
    fields = gguf.GGUFReader(vocabulary_from).fields
    writer = gguf.GGUFWriter(path, "llama")
    for name, field in fields.items():
        if name.startswith("tokenizer."):
            writer.add_key_value(name, field.contents(), *field.types)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_context_length(context)
    writer.add_block_count(_LAYERS)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_INNER)
    writer.add_head_count(_HEADS)
    writer.add_head_count_kv(_KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-6)

    random, ones = np.random.default_rng(0), np.ones(_WIDTH, np.float32)

    def add_matrix(name: str, rows: int, columns: int) -> None:
        weights, size = gguf.GGML_QUANT_SIZES[_Q4_0]
        blocks = random.integers(0, 256, (rows, columns // weights, size), np.uint8)
        scales = random.choice(np.array([-_SCALE, _SCALE], np.float16), (*blocks.shape[:2], 1))
        blocks[..., :2] = scales.view(np.uint8)
        writer.add_tensor(f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=_Q4_0)

    add_matrix("token_embd", len(fields["tokenizer.ggml.tokens"].data), _WIDTH)
    writer.add_tensor("output_norm.weight", ones)
    for layer in range(_LAYERS):
        for norm in "attn_norm", "ffn_norm":
            writer.add_tensor(f"blk.{layer}.{norm}.weight", ones)
        for name, shape in _MATRICES.items():
            add_matrix(f"blk.{layer}.{name}", *shape)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
