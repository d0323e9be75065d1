"""Tiny GGUF models with seeded random weights. They talk nonsense, but quickly and repeatably."""

import math
import string
from pathlib import Path

import gguf
import numpy as np

CHATML = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WIDTH, HIDDEN, LAYERS, HEADS, KV_HEADS = 64, 128, 2, 2, 1
HEAD = WIDTH // HEADS
WINDOW = 16
STATE, CONVOLUTION, STEP_RANK = 8, 4, 4


def _byte_tokens():
    """Byte-level BPE spells each unprintable byte with a letter from U+0100 on."""
    spare = map(chr, range(256, 512))
    return [chr(b) if chr(b).isprintable() and b != 32 else next(spare) for b in range(256)]


BYTE_TOKENS = _byte_tokens()  # so the id of a byte is its value
MERGES = [
    *("Ġ t", "h e", "Ġt he", "i n", "e r", "a n", "o n", "r e", "Ġ a", "Ġa n", "Ġan d", "in g"),
    *("l l", "l o", "H e", "He ll", "Hell o", "o r", "Ġ w", "Ġw or", "l d", "Ġwor ld", "Ġ Ġ"),
]
CONTROL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TOKENS = BYTE_TOKENS + [merge.replace(" ", "") for merge in MERGES] + CONTROL_TOKENS

# WordPiece, as GGUF spells it. Every ASCII word has tokens, and anything else is [UNK].
WORDS = ["hello", "world", "the", "lamp", "kitchen"]
WORD_PIECES = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]"),
    *(
        f"▁{word}"
        for word in (*WORDS, *string.ascii_lowercase, *string.digits, *string.punctuation)
    ),
    *string.ascii_lowercase,
    *string.digits,
]
RERANK_TEMPLATE = "<|im_start|>user\nQuery: {query}\nDocument: {document}<|im_end|>\n"

_TRANSFORMER_LAYER = {
    "attn_norm.weight": (WIDTH,),
    "attn_q.weight": (WIDTH, WIDTH),
    "attn_k.weight": (KV_HEADS * HEAD, WIDTH),
    "attn_v.weight": (KV_HEADS * HEAD, WIDTH),
    "attn_output.weight": (WIDTH, WIDTH),
    "ffn_norm.weight": (WIDTH,),
    "ffn_gate.weight": (HIDDEN, WIDTH),
    "ffn_up.weight": (HIDDEN, WIDTH),
    "ffn_down.weight": (WIDTH, HIDDEN),
}
_LAYER_SHAPES = {
    "llama": _TRANSFORMER_LAYER,
    "gemma3": {
        **_TRANSFORMER_LAYER,
        "attn_q_norm.weight": (HEAD,),
        "attn_k_norm.weight": (HEAD,),
        "post_attention_norm.weight": (WIDTH,),
        "post_ffw_norm.weight": (WIDTH,),
    },
    "qwen3": {**_TRANSFORMER_LAYER, "attn_q_norm.weight": (HEAD,), "attn_k_norm.weight": (HEAD,)},
    "mamba": {
        "attn_norm.weight": (WIDTH,),
        "ssm_in.weight": (4 * WIDTH, WIDTH),
        "ssm_conv1d.weight": (2 * WIDTH, CONVOLUTION),
        "ssm_conv1d.bias": (2 * WIDTH,),
        "ssm_x.weight": (STEP_RANK + 2 * STATE, 2 * WIDTH),
        "ssm_dt.weight": (2 * WIDTH, STEP_RANK),
        "ssm_dt.bias": (2 * WIDTH,),
        "ssm_a": (2 * WIDTH, STATE),
        "ssm_d": (2 * WIDTH,),
        "ssm_out.weight": (WIDTH, 2 * WIDTH),
    },
}
_LAYER_SHAPES["gemma-embedding"] = _LAYER_SHAPES["gemma3"]
# A hybrid: its first layer has a convolution in place of attention.
_LAYER_SHAPES["lfm2"] = _LAYER_SHAPES["qwen3"]
_CONVOLUTION_LAYER = {
    **{name: shape for name, shape in _TRANSFORMER_LAYER.items() if name.startswith("ffn")},
    "attn_norm.weight": (WIDTH,),
    "shortconv.conv.weight": (WIDTH, CONVOLUTION),
    "shortconv.in_proj.weight": (3 * WIDTH, WIDTH),
    "shortconv.out_proj.weight": (WIDTH, WIDTH),
}


def write_gguf(path, architecture="llama", *, seed=0, context=512, template=CHATML, shards=1):
    """Write a model and return its files. Greedy decoding never picks a control token."""
    weights = _weights(architecture, np.random.default_rng(seed))
    per_shard = math.ceil(len(weights) / shards) if shards > 1 else 0
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=per_shard)
    _describe_model(writer, architecture, context)
    _describe_tokenizer(writer, template)
    files = _write(writer, weights)
    assert len(files) == shards, f"{len(weights)} tensors do not split evenly into {shards} files"
    return files


def write_embedder(path, architecture="bert", *, seed=0, context=128):
    """Write a model whose vectors have WIDTH numbers."""
    pooling = gguf.PoolingType.LAST if architecture in ("qwen3", "mamba") else gguf.PoolingType.MEAN
    writer, weights = _encoder(path, architecture, np.random.default_rng(seed), context)
    writer.add_pooling_type(pooling)
    return _write(writer, weights)[0]


def write_reranker(path, architecture="bert", *, seed=0, context=128):
    """A "bert" one states no pooling, like most in the wild. A "qwen3" one has a template."""
    random = np.random.default_rng(seed)
    writer, weights = _encoder(path, architecture, random, context)
    if architecture == "bert":
        weights["cls.weight"] = _matrix(random, (WIDTH, WIDTH))
        weights["cls.output.weight"] = 4 * _matrix(random, (1, WIDTH))
    else:
        writer.add_pooling_type(gguf.PoolingType.RANK)
        writer.add_classifier_output_labels(["yes", "no"])
        writer.add_chat_template([{"name": "rerank", "template": RERANK_TEMPLATE}])
        weights["cls.output.weight"] = _matrix(random, (2, WIDTH))
    return _write(writer, weights)[0]


def _encoder(path, architecture, random, context):
    writer = gguf.GGUFWriter(path, architecture)
    _describe_model(writer, architecture, context)
    if architecture != "bert":
        _describe_tokenizer(writer, template=None)
        writer.add_add_eos_token(True)
        return writer, _weights(architecture, random)
    writer.add_layer_norm_eps(1e-12)
    writer.add_causal_attention(False)
    writer.add_token_type_count(2)
    writer.add_tokenizer_model("bert")
    writer.add_token_list(WORD_PIECES)
    padding, unknown, begin, separator = markers = range(4)
    kinds = gguf.TokenType
    writer.add_token_types(
        [kinds.CONTROL if token in markers else kinds.NORMAL for token in range(len(WORD_PIECES))]
    )
    writer.add_mask_token_id(padding)
    writer.add_unk_token_id(unknown)
    writer.add_bos_token_id(begin)
    writer.add_sep_token_id(separator)
    return writer, _bert_weights(random, context)


def _bert_weights(random, context):
    shapes = {
        "token_embd.weight": (len(WORD_PIECES), WIDTH),
        "token_types.weight": (2, WIDTH),
        "position_embd.weight": (context, WIDTH),
    }
    norms = ["token_embd_norm"]
    for layer in range(LAYERS):
        norms += [f"blk.{layer}.attn_output_norm", f"blk.{layer}.layer_output_norm"]
        for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down"):
            shapes[f"blk.{layer}.{name}.weight"] = _TRANSFORMER_LAYER[f"{name}.weight"]
    weights = {name: _matrix(random, shape) for name, shape in shapes.items()}
    for norm in norms:
        weights |= {f"{norm}.weight": np.ones(WIDTH), f"{norm}.bias": np.zeros(WIDTH)}
    return weights


def write_lora(path, *, seed):
    """Write an adapter for the tiny llama, strong enough to change what it says."""
    random, rank = np.random.default_rng(seed), 4
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, rank)
    weights = {}
    for layer in range(LAYERS):
        for name in ("attn_q.weight", "attn_v.weight", "ffn_down.weight"):
            rows, columns = _TRANSFORMER_LAYER[name]
            weights[f"blk.{layer}.{name}.lora_a"] = _matrix(random, (rank, columns))
            weights[f"blk.{layer}.{name}.lora_b"] = 2 * _matrix(random, (rows, rank))
    return _write(writer, weights)[0]


def _matrix(random, shape):
    return random.normal(0, shape[-1] ** -0.5, shape)


def _weights(architecture, random):
    shapes = {
        "token_embd.weight": (len(TOKENS), WIDTH),
        "token_embd_norm.weight" if architecture == "lfm2" else "output_norm.weight": (WIDTH,),
        "output.weight": (len(TOKENS), WIDTH),
    }
    for layer in range(LAYERS):
        convolves = (architecture, layer) == ("lfm2", 0)
        own = _CONVOLUTION_LAYER if convolves else _LAYER_SHAPES[architecture]
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in own.items()}
    weights = {}
    for name, shape in shapes.items():
        if name.endswith(("norm.weight", "ssm_d")):
            weights[name] = np.ones(shape)
        elif name.endswith("ssm_a"):  # Slow decay, so that early tokens still matter.
            weights[name] = -random.uniform(0.01, 0.2, shape)
        else:
            weights[name] = _matrix(random, shape)
    weights["output.weight"] *= 4  # Clear favourites survive a change of batch size.
    weights["output.weight"][-len(CONTROL_TOKENS) :] = 0
    return weights


def _describe_model(writer, architecture, context):
    writer.add_name(f"tiny {architecture}")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_context_length(context)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_layer_norm_rms_eps(1e-5)
    if architecture == "mamba":
        writer.add_feed_forward_length(0)
        writer.add_head_count(0)
        writer.add_ssm_conv_kernel(CONVOLUTION)
        writer.add_ssm_inner_size(2 * WIDTH)
        writer.add_ssm_state_size(STATE)
        writer.add_ssm_time_step_rank(STEP_RANK)
        return
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv([0, KV_HEADS] if architecture == "lfm2" else KV_HEADS)
    if architecture == "lfm2":
        writer.add_shortconv_l_cache(CONVOLUTION)
    if architecture.startswith("gemma"):
        writer.add_sliding_window(WINDOW)
        writer.add_sliding_window_pattern(2)  # One layer slides and the other sees everything.


def _describe_tokenizer(writer, template):
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(TOKENS)
    writer.add_token_types([kinds.CONTROL if t in CONTROL_TOKENS else kinds.NORMAL for t in TOKENS])
    writer.add_token_merges(MERGES)
    writer.add_bos_token_id(TOKENS.index("<|endoftext|>"))
    writer.add_eos_token_id(TOKENS.index("<|im_end|>" if template else "<|endoftext|>"))
    writer.add_add_bos_token(False)
    if template:
        writer.add_chat_template(template)


def _write(writer, weights):
    for name, values in weights.items():
        writer.add_tensor(name, values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(Path(writer.path))
