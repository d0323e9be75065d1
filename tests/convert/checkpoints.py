"""Tiny Hugging Face checkpoints with seeded weights, the same on every machine."""

import json
import zlib

import numpy as np

from tests.support.tiny_models import BYTE_TOKENS, CONTROL_TOKENS, MERGES

VOCABULARY = 320
PROMPT = [(37 * position + 11) % 256 for position in range(48)]
COMPARED_LOGITS = 24

_LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
}
_MISTRAL = _LLAMA | {"architectures": ["MistralForCausalLM"], "model_type": "mistral"}
_QWEN2 = _LLAMA | {"architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2"}
_QWEN3 = _LLAMA | {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "head_dim": 32}
_STABLELM = {key: value for key, value in _LLAMA.items() if key != "rms_norm_eps"} | {
    "architectures": ["StableLmForCausalLM"],
    "model_type": "stablelm",
}
_GPT2 = {
    "architectures": ["GPT2LMHeadModel"],
    "model_type": "gpt2",
    "vocab_size": VOCABULARY,
    "n_embd": 64,
    "n_inner": None,
    "n_layer": 2,
    "n_head": 4,
    "n_positions": 256,
}
_GPTJ = _GPT2 | {"architectures": ["GPTJForCausalLM"], "model_type": "gptj"}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
_LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}

CONFIGS = {
    "llama": _LLAMA,
    "llama-tied": _LLAMA | {"tie_word_embeddings": True, "rope_theta": 500.0},
    "llama-biases": _LLAMA | {"attention_bias": True, "mlp_bias": True},
    "llama-linear": _LLAMA | {"rope_scaling": {"type": "linear", "factor": 4.0}},
    "llama-dynamic": _LLAMA | {"rope_scaling": {"type": "dynamic", "factor": 4.0}},
    "llama-yarn": _LLAMA | {"rope_scaling": _YARN | {"attention_factor": 1.4}},
    "llama3": _LLAMA | {"rope_scaling": _LLAMA3},
    "llama3-rope-parameters": _LLAMA | {"rope_parameters": _LLAMA3 | {"rope_theta": 500.0}},
    "mistral-head-dim": _MISTRAL | {"head_dim": 32, "sliding_window": None},
    "qwen2": _QWEN2 | {"sliding_window": 8, "use_sliding_window": False},
    "qwen2-yarn": _QWEN2 | {"rope_scaling": _YARN},
    "qwen3": _QWEN3 | {"tie_word_embeddings": True},
    "gpt2": _GPT2,
    "stablelm": _STABLELM,
    "stablelm2": _STABLELM | {"use_qkv_bias": True, "partial_rotary_factor": 0.5},
    "stablelm-rope-parameters": _STABLELM
    | {"rope_parameters": {"rope_theta": 500.0, "partial_rotary_factor": 0.75}},
    "gptj": _GPTJ | {"rotary_dim": 8},
    "gptj-all-rotated": _GPTJ | {"rotary_dim": 16},
}

GPT2_SPLITTING = {
    "type": "ByteLevel",
    "add_prefix_space": False,
    "trim_offsets": True,
    "use_regex": True,
}


def write_checkpoint(folder, config=_LLAMA, *, weights=None, tokenizer=None, dtype="F32", shards=1):
    folder.mkdir(exist_ok=True)
    write_json(folder / "config.json", config)
    write_json(folder / "tokenizer.json", tokenizer or byte_level_tokenizer())
    weights = weights or weights_for(config)
    if shards == 1:
        write_safetensors(folder / "model.safetensors", weights, dtype)
        return folder
    files = {
        name: f"model-{number % shards + 1:05}-of-{shards:05}.safetensors"
        for number, name in enumerate(weights)
    }
    for file in set(files.values()):
        share = {name: values for name, values in weights.items() if files[name] == file}
        write_safetensors(folder / file, share, dtype)
    write_json(folder / "model.safetensors.index.json", {"weight_map": files})
    return folder


def write_json(path, value):
    path.write_text(json.dumps(value))


def write_safetensors(path, weights, dtype):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, values in weights.items():
        if dtype == "BF16":
            stored = (values.astype("<f4").view("<u4") >> 16).astype("<u2")
        else:
            stored = values.astype({"F32": "<f4", "F16": "<f2", "I8": "i1"}[dtype])
        offsets = [len(data), len(data) + stored.nbytes]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": offsets}
        data += stored.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def weights_for(config):
    shapes = {"gpt2": _gpt2_shapes, "gptj": _gptj_shapes}.get(config["model_type"], _llama_shapes)
    return seeded_weights(shapes(config))


def seeded_weights(shapes):
    """Multiples of 1/128, which f32, f16 and bf16 all hold exactly."""
    weights = {}
    for name, shape in shapes.items():
        # Unlike Generator's, RandomState's stream is promised never to change.
        values = np.random.RandomState(zlib.crc32(name.encode())).randint(-32, 33, shape) / 128
        is_norm = len(shape) == 1 and name.endswith(".weight")
        weights[name] = values + is_norm
    return weights


def _llama_shapes(config):
    width, hidden, kind = config["hidden_size"], config["intermediate_size"], config["model_type"]
    head = config.get("head_dim", width // config["num_attention_heads"])
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    qkv_bias = config.get("attention_bias") or config.get("use_qkv_bias") or kind == "qwen2"
    norm_bias = kind == "stablelm"
    modules = {
        "input_layernorm": ((width,), norm_bias),
        "post_attention_layernorm": ((width,), norm_bias),
        "self_attn.q_proj": ((queries, width), qkv_bias),
        "self_attn.k_proj": ((keys, width), qkv_bias),
        "self_attn.v_proj": ((keys, width), qkv_bias),
        "self_attn.o_proj": ((width, queries), config.get("attention_bias")),
        "mlp.gate_proj": ((hidden, width), config.get("mlp_bias")),
        "mlp.up_proj": ((hidden, width), config.get("mlp_bias")),
        "mlp.down_proj": ((width, hidden), config.get("mlp_bias")),
    }
    if kind == "qwen3":
        modules |= {"self_attn.q_norm": ((head,), False), "self_attn.k_norm": ((head,), False)}
    embedding = (config["vocab_size"], width)
    shapes = {"model.embed_tokens.weight": embedding, "model.norm.weight": (width,)}
    if norm_bias:
        shapes["model.norm.bias"] = (width,)
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = embedding
    for layer in range(config["num_hidden_layers"]):
        for name, (shape, bias) in modules.items():
            shapes[f"model.layers.{layer}.{name}.weight"] = shape
            if bias:
                shapes[f"model.layers.{layer}.{name}.bias"] = shape[:1]
    return shapes


def _gpt2_shapes(config):
    width = config["n_embd"]
    modules = {"ln_f": (width,)}
    for layer in range(config["n_layer"]):
        modules |= {
            f"h.{layer}.ln_1": (width,),
            f"h.{layer}.ln_2": (width,),
            f"h.{layer}.attn.c_attn": (width, 3 * width),
            f"h.{layer}.attn.c_proj": (width, width),
            f"h.{layer}.mlp.c_fc": (width, 4 * width),
            f"h.{layer}.mlp.c_proj": (4 * width, width),
        }
    return {
        "transformer.wte.weight": (config["vocab_size"], width),
        "transformer.wpe.weight": (config["n_positions"], width),
        **{f"transformer.{name}.weight": shape for name, shape in modules.items()},
        **{f"transformer.{name}.bias": shape[-1:] for name, shape in modules.items()},
    }


def _gptj_shapes(config):
    width, table = config["n_embd"], (config["vocab_size"], config["n_embd"])
    shapes = {"transformer.wte.weight": table}
    biased = {"transformer.ln_f": (width,), "lm_head": table}
    for layer in (f"transformer.h.{number}" for number in range(config["n_layer"])):
        for name in ("q", "k", "v", "out"):
            shapes[f"{layer}.attn.{name}_proj.weight"] = (width, width)
        biased[f"{layer}.ln_1"] = (width,)
        biased[f"{layer}.mlp.fc_in"] = (4 * width, width)
        biased[f"{layer}.mlp.fc_out"] = (width, 4 * width)
    for name, shape in biased.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def tokenizer_json(tokens, merges, added, *, model=None, **components):
    """`added` maps each added token to whether it is special."""
    ids = {token: number for number, token in enumerate(dict.fromkeys([*tokens, *added]))}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": ids[token], "content": token, "special": special, **flags}
            for token, special in added.items()
        ],
        "model": {
            "type": "BPE",
            "vocab": {token: ids[token] for token in tokens},
            "merges": merges,
            **(model or {}),
        },
        **components,
    }


def byte_level_tokenizer(merges=MERGES, **parts):
    tokens = BYTE_TOKENS + [merge.replace(" ", "") for merge in merges]
    added = dict.fromkeys(CONTROL_TOKENS, True) | {"<think>": False}
    return tokenizer_json(tokens, merges, added, **{"pre_tokenizer": GPT2_SPLITTING, **parts})
