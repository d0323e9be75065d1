"""The number formats that a GGUF file's weights come in."""

from dataclasses import dataclass

from appliance.core.errors import InvalidRequestError


@dataclass(frozen=True)
class Quant:
    file_type: int  # llama.cpp's llama_ftype, which GGUF stores as general.file_type
    bits: float  # a weight, roughly: most formats keep a few tensors more precise


QUANTS: dict[str, Quant] = {
    "f32": Quant(0, 32),
    "f16": Quant(1, 16),
    "bf16": Quant(32, 16),
    "q8_0": Quant(7, 8.5),
    "q6_k": Quant(18, 6.6),
    "q5_k_m": Quant(17, 5.7),
    "q5_k_s": Quant(16, 5.6),
    "q5_1": Quant(9, 6.1),
    "q5_0": Quant(8, 5.6),
    "q4_k_m": Quant(15, 4.9),
    "q4_k_s": Quant(14, 4.7),
    "q4_1": Quant(3, 5.1),
    "q4_0": Quant(2, 4.6),
    "iq4_nl": Quant(25, 4.7),
    "iq4_xs": Quant(30, 4.5),
    "q3_k_l": Quant(13, 4.3),
    "q3_k_m": Quant(12, 4.0),
    "q3_k_s": Quant(11, 3.6),
    "iq3_m": Quant(27, 3.8),
    "iq3_s": Quant(26, 3.7),
    "q2_k": Quant(10, 3.2),
}

# These run, but making them takes an importance matrix or a model trained for the format.
_READ_ONLY = {
    19: "iq2_xxs",
    20: "iq2_xs",
    21: "q2_k_s",
    22: "iq3_xs",
    23: "iq3_xxs",
    24: "iq1_s",
    28: "iq2_s",
    29: "iq2_m",
    31: "iq1_m",
    36: "tq1_0",
    37: "tq2_0",
    38: "mxfp4_moe",
    39: "nvfp4",
    40: "q1_0",
    41: "q2_0",
    42: "f8_e4m3",
}

_PRECISIONS = {"float16": ("f16", "fp16"), "int8": ("q8_0",), "int4": ("int4g", "q4_0")}
_NAMES = _READ_ONLY | {quant.file_type: name for name, quant in QUANTS.items()}


def parse_quant(text: str) -> str:
    """The key of `QUANTS` that a person means."""
    name = "".join(text.split()).lower()
    if name not in QUANTS:
        raise InvalidRequestError(
            f"Cannot quantise to {text.strip()[:40]!r}. Choose one of {', '.join(QUANTS)}.",
            param="quant",
        )
    return name


def parse_precision(text: str) -> str:
    """The value of the `precision` setting that a person means by --quant."""
    name = "".join(text.split()).lower()
    for precision, spellings in _PRECISIONS.items():
        if name == precision or name in spellings:
            return precision
    raise InvalidRequestError(
        f"This engine cannot hold a checkpoint as {text.strip()[:40]!r}. Choose one of "
        f"{', '.join(_PRECISIONS)}.",
        param="quant",
    )


def quant_name(file_type: int) -> str | None:
    return _NAMES.get(file_type)
