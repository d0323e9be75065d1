"""The architectures that can be converted, as data. The daemon imports this, so it stays light."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Literal

from appliance.core.errors import BadModelError

PULL_A_GGUF = "Pull a GGUF build of this model instead."

# Each is an attribute of `Hyperparameters`.
Size = Literal[
    "vocabulary", "context", "width", "hidden", "head", "queries", "keys", "qkv", "types", "scores"
]


class Layout(Enum):
    """How a checkpoint's tensor differs from the one that llama.cpp wants."""

    SAME = auto()
    TRANSPOSED = auto()
    LONGER = auto()  # It may have more rows, which are left out.
    ROTARY_HALVES = auto()  # A head rotates row i with i + half; llama.cpp wants them adjacent.
    ROTARY_PAIRS = auto()  # A head rotates adjacent rows; llama.cpp wants them in two halves.


@dataclass(frozen=True)
class Module:
    """A weight, and perhaps a bias. `{}` in its names stands for the number of each layer."""

    source: str
    target: str
    shape: tuple[Size, ...]  # of the converted weight, rows first
    bias: bool | str = False  # or the key of config.json that says so
    layout: Layout = Layout.SAME
    zero_bias: bool = False  # The checkpoint has no bias, but llama.cpp insists on one.


@dataclass(frozen=True)
class Architecture:
    name: str  # GGUF's general.architecture
    classes: Mapping[str, str]  # config.json's `architectures` entry, to its `model_type`
    modules: tuple[Module, ...]
    prefix: str  # of tensor names; some checkpoints leave it out
    ignored: tuple[str, ...] = ("rotary_emb.inv_freq",)  # endings of buffers that hold no weights
    config_keys: Mapping[str, str] = field(default_factory=dict)  # own key, to Llama's
    defaults: Mapping[str, object] = field(default_factory=dict)  # under Llama's keys
    # Options that llama.cpp does not read, and the values that it behaves as.
    fixed: Mapping[str, tuple[object, ...]] = field(default_factory=dict)
    rms_norm: bool = True
    rotary: bool = True
    partly_rotary: bool = False  # Only the first rows of each head need be rotated.
    encoder: bool = False  # It reads a text whole, with WordPiece, and writes none.
    scores: bool = False  # It ends in a classifier.
    quant: str | None = None  # The default, where the usual ones lose too much.


_SQUARE: tuple[Size, Size] = ("width", "width")


def _llama_like(
    *,
    qkv_bias: bool | str = False,
    output_bias: bool | str = False,
    mlp_bias: bool | str = False,
    rotary: Layout = Layout.SAME,
    norm_bias: bool = False,
) -> tuple[Module, ...]:
    attention, mlp = "layers.{}.self_attn", "layers.{}.mlp"
    return (
        Module("embed_tokens", "token_embd", ("vocabulary", "width")),
        Module("norm", "output_norm", ("width",), norm_bias),
        Module("lm_head", "output", ("vocabulary", "width")),
        Module("layers.{}.input_layernorm", "blk.{}.attn_norm", ("width",), norm_bias),
        Module(f"{attention}.q_proj", "blk.{}.attn_q", ("queries", "width"), qkv_bias, rotary),
        Module(f"{attention}.k_proj", "blk.{}.attn_k", ("keys", "width"), qkv_bias, rotary),
        Module(f"{attention}.v_proj", "blk.{}.attn_v", ("keys", "width"), qkv_bias),
        Module(f"{attention}.o_proj", "blk.{}.attn_output", ("width", "queries"), output_bias),
        Module("layers.{}.post_attention_layernorm", "blk.{}.ffn_norm", ("width",), norm_bias),
        Module(f"{mlp}.gate_proj", "blk.{}.ffn_gate", ("hidden", "width"), mlp_bias),
        Module(f"{mlp}.up_proj", "blk.{}.ffn_up", ("hidden", "width"), mlp_bias),
        Module(f"{mlp}.down_proj", "blk.{}.ffn_down", ("width", "hidden"), mlp_bias),
    )


def _conv1d(source: str, target: str, shape: tuple[Size, Size]) -> Module:
    return Module(source, target, shape, bias=True, layout=Layout.TRANSPOSED)


def _bert(name: str, *head: Module, unused: tuple[str, ...] = ()) -> Architecture:
    layer, attention = "encoder.layer.{}", "encoder.layer.{}.attention"
    positions = "embeddings.position_embeddings"
    return Architecture(
        name="bert",
        classes={name: "bert"},
        prefix="bert.",
        modules=(
            Module("embeddings.word_embeddings", "token_embd", ("vocabulary", "width")),
            Module("embeddings.token_type_embeddings", "token_types", ("types", "width")),
            Module(positions, "position_embd", ("context", "width"), layout=Layout.LONGER),
            Module("embeddings.LayerNorm", "token_embd_norm", ("width",), bias=True),
            Module(f"{attention}.self.query", "blk.{}.attn_q", _SQUARE, bias=True),
            Module(f"{attention}.self.key", "blk.{}.attn_k", _SQUARE, bias=True),
            Module(f"{attention}.self.value", "blk.{}.attn_v", _SQUARE, bias=True),
            Module(f"{attention}.output.dense", "blk.{}.attn_output", _SQUARE, bias=True),
            Module(f"{attention}.output.LayerNorm", "blk.{}.attn_output_norm", ("width",), True),
            Module(f"{layer}.intermediate.dense", "blk.{}.ffn_up", ("hidden", "width"), bias=True),
            Module(f"{layer}.output.dense", "blk.{}.ffn_down", ("width", "hidden"), bias=True),
            Module(f"{layer}.output.LayerNorm", "blk.{}.layer_output_norm", ("width",), bias=True),
            *head,
        ),
        ignored=("embeddings.position_ids", *unused),
        config_keys={"layer_norm_eps": "rms_norm_eps"},
        defaults={"rms_norm_eps": 1e-12},
        fixed={
            "hidden_act": ("gelu", "gelu_new", "gelu_pytorch_tanh"),
            "position_embedding_type": ("absolute",),
            "is_decoder": (False,),
        },
        rms_norm=False,
        rotary=False,
        encoder=True,
        scores=bool(head),
        quant="f16",
    )


_GPT_KEYS = {
    "n_embd": "hidden_size",
    "n_inner": "intermediate_size",
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_positions": "max_position_embeddings",
    "layer_norm_epsilon": "rms_norm_eps",
}
_TANH_GELU = ("gelu_new", "gelu_pytorch_tanh", "gelu_fast")

ARCHITECTURES = (
    Architecture(
        name="llama",
        classes={"LlamaForCausalLM": "llama", "MistralForCausalLM": "mistral"},
        prefix="model.",
        modules=_llama_like(
            qkv_bias="attention_bias",
            output_bias="attention_bias",
            mlp_bias="mlp_bias",
            rotary=Layout.ROTARY_HALVES,
        ),
        fixed={"hidden_act": ("silu", "swish")},
    ),
    Architecture(
        name="qwen2",
        classes={"Qwen2ForCausalLM": "qwen2"},
        prefix="model.",
        modules=_llama_like(qkv_bias=True),
        defaults={"use_sliding_window": False},
        fixed={"hidden_act": ("silu", "swish"), "is_causal": (True,)},
    ),
    Architecture(
        name="qwen3",
        classes={"Qwen3ForCausalLM": "qwen3", "Qwen3Model": "qwen3"},
        prefix="model.",
        modules=(
            *_llama_like(),
            Module("layers.{}.self_attn.q_norm", "blk.{}.attn_q_norm", ("head",)),
            Module("layers.{}.self_attn.k_norm", "blk.{}.attn_k_norm", ("head",)),
        ),
        defaults={"head_dim": 128, "use_sliding_window": False},
        fixed={"hidden_act": ("silu", "swish"), "attention_bias": (False,), "is_causal": (True,)},
    ),
    Architecture(
        name="gpt2",
        classes={"GPT2LMHeadModel": "gpt2"},
        prefix="transformer.",
        modules=(
            Module("wte", "token_embd", ("vocabulary", "width")),
            Module("wpe", "position_embd", ("context", "width")),
            Module("ln_f", "output_norm", ("width",), bias=True),
            Module("lm_head", "output", ("vocabulary", "width")),
            Module("h.{}.ln_1", "blk.{}.attn_norm", ("width",), bias=True),
            _conv1d("h.{}.attn.c_attn", "blk.{}.attn_qkv", ("qkv", "width")),
            _conv1d("h.{}.attn.c_proj", "blk.{}.attn_output", ("width", "width")),
            Module("h.{}.ln_2", "blk.{}.ffn_norm", ("width",), bias=True),
            _conv1d("h.{}.mlp.c_fc", "blk.{}.ffn_up", ("hidden", "width")),
            _conv1d("h.{}.mlp.c_proj", "blk.{}.ffn_down", ("width", "hidden")),
        ),
        ignored=(".attn.bias", ".attn.masked_bias"),
        config_keys=_GPT_KEYS,
        defaults={"tie_word_embeddings": True, "rms_norm_eps": 1e-5},
        fixed={
            "activation_function": _TANH_GELU,
            "scale_attn_weights": (True,),
            "scale_attn_by_inverse_layer_idx": (False,),
        },
        rms_norm=False,
        rotary=False,
    ),
    Architecture(
        name="stablelm",
        classes={"StableLmForCausalLM": "stablelm"},
        prefix="model.",
        modules=_llama_like(qkv_bias="use_qkv_bias", norm_bias=True),
        config_keys={"layer_norm_eps": "rms_norm_eps"},
        defaults={"rms_norm_eps": 1e-5, "partial_rotary_factor": 0.25},
        fixed={
            "hidden_act": ("silu", "swish"),
            "qk_layernorm": (False,),
            "use_parallel_residual": (False,),
            "tie_word_embeddings": (False,),
        },
        rms_norm=False,
        partly_rotary=True,
    ),
    # llama.cpp has no GPT-J. Its phi2 differs only in the order of rotated rows, and in biases.
    Architecture(
        name="phi2",
        classes={"GPTJForCausalLM": "gptj"},
        prefix="transformer.",
        modules=(
            Module("wte", "token_embd", ("vocabulary", "width")),
            Module("ln_f", "output_norm", ("width",), bias=True),
            Module("lm_head", "output", ("vocabulary", "width"), bias=True),
            Module("h.{}.ln_1", "blk.{}.attn_norm", ("width",), bias=True),
            Module("h.{}.attn.q_proj", "blk.{}.attn_q", _SQUARE, layout=Layout.ROTARY_PAIRS),
            Module("h.{}.attn.k_proj", "blk.{}.attn_k", _SQUARE, layout=Layout.ROTARY_PAIRS),
            Module("h.{}.attn.v_proj", "blk.{}.attn_v", _SQUARE),
            Module("h.{}.attn.out_proj", "blk.{}.attn_output", _SQUARE, zero_bias=True),
            Module("h.{}.mlp.fc_in", "blk.{}.ffn_up", ("hidden", "width"), bias=True),
            Module("h.{}.mlp.fc_out", "blk.{}.ffn_down", ("width", "hidden"), bias=True),
        ),
        ignored=(".attn.bias", ".attn.masked_bias"),
        config_keys=_GPT_KEYS,
        defaults={"rms_norm_eps": 1e-5, "rotary_dim": 64},
        fixed={"activation_function": _TANH_GELU, "tie_word_embeddings": (False,)},
        rms_norm=False,
        partly_rotary=True,
    ),
    _bert("BertModel", unused=("pooler.dense.weight", "pooler.dense.bias")),
    _bert(
        "BertForSequenceClassification",
        Module("pooler.dense", "cls", ("width", "width"), bias=True),
        Module("classifier", "cls.output", ("scores", "width"), bias=True),
    ),
)


def architecture_of(config: Mapping[str, Any]) -> Architecture:
    """The architecture that a checkpoint's config.json describes, if it can be converted."""
    architecture = _look_up(config)
    if packing := config.get("quantization_config") or config.get("quantization"):
        method = packing.get("quant_method") if isinstance(packing, dict) else None
        raise BadModelError(
            f"This checkpoint is already quantised ({str(method or 'unnamed method')[:40]}), and "
            f"only f32, f16 and bf16 weights can be converted. {PULL_A_GGUF}"
        )
    for key, allowed in architecture.fixed.items():
        if config.get(key) not in (None, *allowed):
            raise BadModelError(
                f"config.json sets {key} to {config[key]!r:.80}, but such models "
                f"can be converted only with {allowed[0]!r}. {PULL_A_GGUF}"
            )
    return architecture


def _look_up(config: Mapping[str, Any]) -> Architecture:
    # The class comes first: a classifier shares its model_type with the model it was made from.
    classes = config.get("architectures")
    declared = classes[0] if isinstance(classes, list) and classes else None
    name = str(declared or config.get("model_type") or "")
    for architecture in ARCHITECTURES:
        if name in (architecture.classes if declared else architecture.classes.values()):
            return architecture
    known = ", ".join(name for architecture in ARCHITECTURES for name in architecture.classes)
    problem = (
        f"The architecture {name[:80]} cannot be converted"
        if name
        else "config.json names no architecture"
    )
    raise BadModelError(f"{problem}; the known ones are {known}. {PULL_A_GGUF}")
