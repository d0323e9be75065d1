"""Tiny embedders and a cross-encoder, and the texts on which encoders are compared."""

import string

from tests.convert.checkpoints import (
    CONFIGS,
    VOCABULARY,
    byte_level_tokenizer,
    seeded_weights,
    tokenizer_json,
    weights_for,
    write_checkpoint,
    write_json,
)

_MANUAL = (
    "The heat pump draws warmth from the outside air. Clean its filter every 3 months, keep snow "
    "away from the fan, and call an engineer if error E4 appears. "
)
TEXTS = [
    "Turn off the kitchen lights.",
    "",
    "Die Küchenbeleuchtung ist aus; crème brûlée für 12,50 € 🙂",
    "부엌 불을 꺼 줘. रसोई की बत्ती बंद कर दो. 请关掉厨房的灯。",
    "def toggle(lamp_id):\n\treturn lamps[lamp_id].isOn  # " + "x" * 120,
    _MANUAL * 6 + "Tomatoes want sun, water and a stake to climb. " * 40,
]
QUERY = "How often should the heat pump's filter be cleaned?"
DOCUMENTS = [
    _MANUAL,
    "A heat pump has a filter.",
    "Dirty filters make a pump work harder, so wash them often.",
    "Clean the dishwasher's filter every week.",
    "Most heat pumps need a service once a year.",
    "Tomatoes want sun, water and a stake to climb.",
    "",
    _MANUAL * 20,
]

BERT = {
    "architectures": ["BertModel"],
    "model_type": "bert",
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
}
CROSS_ENCODER = BERT | {
    "architectures": ["BertForSequenceClassification"],
    "id2label": {"0": "LABEL_0"},
}
WINDOW = 96


def write_bert(folder, config=BERT, **normalizer):
    return write_checkpoint(
        folder, config, weights=_bert_weights(config), tokenizer=wordpiece_tokenizer(**normalizer)
    )


def write_pooling(folder, settings, *modules):
    """In the layout in which files reach the converter."""
    kinds = [f"sentence_transformers.models.{name}" for name in ("Transformer", "Pooling")]
    write_json(folder / "modules.json", [{"type": kind} for kind in (*kinds, *modules)])
    write_json(folder / "pooling.json", settings)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": WINDOW})
    return folder


def write_cased_embedder(folder):
    flags = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    return write_pooling(write_bert(folder, lowercase=False), flags)


def write_qwen3_embedder(folder):
    """Like the real one, it has no output matrix, and appends a token that is not its EOS."""
    config = CONFIGS["qwen3"]
    weights = {name.removeprefix("model."): it for name, it in weights_for(config).items()}
    tokenizer = byte_level_tokenizer()
    end = next(token for token in tokenizer["added_tokens"] if token["content"] == "<|endoftext|>")
    tokenizer["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [_sequence("A"), {"SpecialToken": {"id": "end", "type_id": 0}}],
        "pair": [_sequence("A"), _sequence("B")],
        "special_tokens": {"end": {"id": "end", "ids": [end["id"]], "tokens": [end["content"]]}},
    }
    untied = config | {"tie_word_embeddings": False}
    write_checkpoint(folder, untied, weights=weights, tokenizer=tokenizer)
    write_json(folder / "tokenizer_config.json", {"eos_token": "<|im_end|>"})
    return write_pooling(folder, {"pooling_mode": "lasttoken"})


# Each with the position that it pools.
TINY_EMBEDDERS = {"bert-cased": (write_cased_embedder, 0), "qwen3": (write_qwen3_embedder, -1)}


def wordpiece_tokenizer(**normalizer):
    markers = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    letters = string.ascii_letters + string.digits + "üè"
    pieces = [*letters, *(f"##{letter}" for letter in letters), *string.punctuation, "the", "##ing"]
    tokenizer = tokenizer_json(
        markers + pieces,
        [],
        dict.fromkeys(markers, True),
        model={
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
        normalizer={
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": None,
            "lowercase": True,
            **normalizer,
        },
        pre_tokenizer={"type": "BertPreTokenizer"},
        post_processor={"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
    )
    del tokenizer["model"]["merges"]
    return tokenizer


def _sequence(name):
    return {"Sequence": {"id": name, "type_id": 0}}


def _bert_weights(config):
    width, hidden = config["hidden_size"], config["intermediate_size"]
    modules = {"embeddings.LayerNorm": (width,), "pooler.dense": (width, width)}
    for layer in (f"encoder.layer.{n}" for n in range(config["num_hidden_layers"])):
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            modules[f"{layer}.attention.{name}"] = (width, width)
        modules |= {
            f"{layer}.attention.output.LayerNorm": (width,),
            f"{layer}.intermediate.dense": (hidden, width),
            f"{layer}.output.dense": (width, hidden),
            f"{layer}.output.LayerNorm": (width,),
        }
    if "id2label" in config:
        modules["classifier"] = (len(config["id2label"]), width)
    return seeded_weights(
        {
            "embeddings.word_embeddings.weight": (config["vocab_size"], width),
            "embeddings.position_embeddings.weight": (config["max_position_embeddings"], width),
            "embeddings.token_type_embeddings.weight": (2, width),
            **{f"{name}.weight": shape for name, shape in modules.items()},
            **{f"{name}.bias": shape[:1] for name, shape in modules.items()},
        }
    )
