"""The number formats that a GGUF file's weights come in."""

from appliance.core.errors import InvalidRequestError

# Those that Rockling can make, with their bits for a weight, roughly: most keep a few tensors more
# precise. Others run too, but making them takes an importance matrix or a model trained for them.
QUANTS: dict[str, float] = {
    "f32": 32,
    "f16": 16,
    "bf16": 16,
    "q8_0": 8.5,
    "q6_k": 6.6,
    "q5_k_m": 5.7,
    "q5_k_s": 5.6,
    "q5_1": 6.1,
    "q5_0": 5.6,
    "q4_k_m": 4.9,
    "q4_k_s": 4.7,
    "q4_1": 5.1,
    "q4_0": 4.6,
    "iq4_nl": 4.7,
    "iq4_xs": 4.5,
    "q3_k_l": 4.3,
    "q3_k_m": 4.0,
    "q3_k_s": 3.6,
    "iq3_m": 3.8,
    "iq3_s": 3.7,
    "q2_k": 3.2,
}
_PRECISIONS = {"float16": ("f16", "fp16"), "int8": ("q8_0",), "int4": ("int4g", "q4_0")}


def parse_quant(text: str) -> str:
    """The key of `QUANTS` that a person means."""
    name = "".join(text.split()).lower()
    if name not in QUANTS:
        raise InvalidRequestError(
            f"Cannot quantise to {text.strip()[:40]!r}. Choose one of {', '.join(QUANTS)}.",
            param="quant",
        )
    return name


def whisper_quant(asked: str | None) -> str:
    if asked not in (None, "q8_0"):
        raise InvalidRequestError("Whisper runs with 8 bits. Leave out --quant.", param="quant")
    return "q8_0"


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
