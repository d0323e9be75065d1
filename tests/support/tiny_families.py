"""Tiny seeded GGUF files of the older families, laid out as llama.cpp's converter lays them out."""

import gguf
import numpy as np

from tests.support.tiny_models import BYTE_TOKENS, HEADS, HIDDEN, LAYERS, MERGES, WIDTH

_RANK, _RWKV_HEAD = 8, 64
_VECTOR, _SQUARE, _UP, _DOWN = (WIDTH,), (WIDTH, WIDTH), (HIDDEN, WIDTH), (WIDTH, HIDDEN)
_MIX = (1, 1, WIDTH)


def _biased(**shapes):
    return _plain(**shapes) | {f"{name}.bias": shape[:1] for name, shape in shapes.items()}


def _plain(**shapes):
    return {f"{name}.weight": shape for name, shape in shapes.items()}


_GPT = _biased(
    attn_norm=_VECTOR,
    attn_qkv=(3 * WIDTH, WIDTH),
    attn_output=_SQUARE,
    ffn_norm=_VECTOR,
    ffn_up=_UP,
    ffn_down=_DOWN,
)
_RWKV = _biased(attn_norm=_VECTOR, attn_norm_2=_VECTOR, time_mix_ln=_VECTOR) | _plain(
    **{f"time_mix_{name}": _SQUARE for name in ("key", "value", "receptance", "output")},
    channel_mix_lerp_k=_MIX,
    channel_mix_key=_UP,
    channel_mix_value=_DOWN,
)
_LAYERS = {
    "gpt2": _GPT,
    "gptneox": _GPT,
    "stablelm": _biased(attn_norm=_VECTOR, ffn_norm=_VECTOR)
    | _plain(**{f"attn_{name}": _SQUARE for name in ("q", "k", "v", "output")})
    | _plain(ffn_gate=_UP, ffn_up=_UP, ffn_down=_DOWN),
    "chatglm": _biased(attn_qkv=(3 * WIDTH, WIDTH))
    | _plain(attn_norm=_VECTOR, attn_output=_SQUARE, ffn_norm=_VECTOR)
    | _plain(ffn_up=(2 * HIDDEN, WIDTH), ffn_down=_DOWN),
    "rwkv6": _RWKV
    | _plain(
        time_mix_w1=(5 * _RANK, WIDTH),
        time_mix_w2=(5, WIDTH, _RANK),
        time_mix_lerp_x=_MIX,
        time_mix_lerp_fused=(5, *_MIX),
        time_mix_first=(WIDTH // _RWKV_HEAD, _RWKV_HEAD),
        time_mix_decay=_VECTOR,
        time_mix_decay_w1=(_RANK, WIDTH),
        time_mix_decay_w2=(WIDTH, _RANK),
        time_mix_gate=_SQUARE,
        channel_mix_lerp_r=_MIX,
        channel_mix_receptance=_SQUARE,
    ),
    "rwkv7": _RWKV
    | _plain(
        **{f"time_mix_{name}": _VECTOR for name in ("w0", "a0", "v0", "k_k", "k_a", "r_k")},
        **{f"time_mix_{letter}1": (_RANK, WIDTH) for letter in "wavg"},
        **{f"time_mix_{letter}2": (WIDTH, _RANK) for letter in "wavg"},
        time_mix_lerp_fused=(6, *_MIX),
    ),
}


def write_family(path, architecture, controls, *, template=None, context=512):
    """A byte's token id is its value. `controls` come last, the first of them ending a text."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(context)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_block_count(LAYERS)
    writer.add_layer_norm_eps(1e-5)
    writer.add_layer_norm_rms_eps(1e-5)
    if is_rwkv := architecture.startswith("rwkv"):
        _describe_rwkv(writer)
        words = [repr(bytes([byte]))[2:-1] for byte in range(256)]
    else:
        writer.add_head_count(HEADS)
        writer.add_rope_dimension_count(WIDTH // HEADS // 2)
        writer.add_parallel_residual(True)
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_merges(MERGES)
        words = BYTE_TOKENS + [merge.replace(" ", "") for merge in MERGES]
    writer.add_token_list(words + controls)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.NORMAL] * len(words) + [kinds.CONTROL] * len(controls))
    writer.add_bos_token_id(len(words))
    writer.add_eos_token_id(len(words))
    if template:
        writer.add_chat_template(template)

    table = (len(words) + len(controls), WIDTH)
    shapes = _plain(token_embd=table, output=table)
    shapes |= (_plain if architecture == "chatglm" else _biased)(output_norm=_VECTOR)
    shapes |= _biased(token_embd_norm=_VECTOR) if is_rwkv else {}
    shapes |= _plain(position_embd=(context, WIDTH)) if architecture == "gpt2" else {}
    for layer in range(LAYERS):
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in _LAYERS[architecture].items()}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.normal(0, shape[-1] ** -0.5, shape)
        values += name.endswith(("norm.weight", "norm_2.weight", "ln.weight"))
        if name == "output.weight":  # Only letters are likely, so a reply is readable and endless.
            values[[not ord("a") <= token <= ord("z") for token in range(shape[0])]] = 0
            values *= 4
        writer.add_tensor(name, values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _describe_rwkv(writer):
    writer.add_tokenizer_model("rwkv")
    writer.add_head_count(0)
    writer.add_wkv_head_size(_RWKV_HEAD)
    writer.add_time_mix_extra_dim(_RANK)
    writer.add_time_decay_extra_dim(_RANK)
    writer.add_decay_lora_rank(_RANK)
    writer.add_iclr_lora_rank(_RANK)
    writer.add_value_residual_mix_lora_rank(_RANK)
    writer.add_gate_lora_rank(_RANK)
