"""Writing a GGUF file whose weights never sit in memory together."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import gguf
import numpy as np

from appliance.core.errors import BadModelError
from appliance.models.convert.checkpoint import FETCH_AGAIN
from appliance.models.convert.shards import Floats
from appliance.models.convert.tensors import Tensor

_Kind = gguf.GGMLQuantizationType

PRECISIONS = {"f32": _Kind.F32, "f16": _Kind.F16, "bf16": _Kind.BF16}

_LARGEST_F16 = float(np.finfo(np.float16).max)


def write_header(writer: gguf.GGUFWriter, path: Path) -> None:
    with closing(writer):
        writer.write_header_to_file(path)
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()


def write_model(
    writer: gguf.GGUFWriter,
    path: Path,
    tensors: Sequence[Tensor],
    precision: str,
    progress: Callable[[float], None],
) -> None:
    for tensor in tensors:
        kind, size = _kind(tensor, precision), stored_size(tensor, precision)
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), size, kind)
    write_header(writer, path)

    # The library's own writer wants whole tensors, and loses the errno of a full disk.
    total, written = sum(stored_size(tensor, precision) for tensor in tensors), 0
    with path.open("ab") as file:
        file.write(bytes(-file.tell() % writer.data_alignment))
        for tensor in tensors:
            for block in tensor.blocks():
                written += file.write(_encode(block, _kind(tensor, precision), tensor.name))
                progress(written / total)
            file.write(bytes(-file.tell() % writer.data_alignment))


def stored_size(tensor: Tensor, precision: str) -> int:
    return math.prod(tensor.shape) * gguf.GGML_QUANT_SIZES[_kind(tensor, precision)][1]


def _kind(tensor: Tensor, precision: str) -> gguf.GGMLQuantizationType:
    # Norms, biases, positions and token types are small, and llama.cpp applies them in f32.
    if len(tensor.shape) == 1 or tensor.name in ("position_embd.weight", "token_types.weight"):
        return _Kind.F32
    return PRECISIONS[precision]


def _encode(block: Floats, kind: gguf.GGMLQuantizationType, name: str) -> bytes:
    largest = float(np.abs(block).max())
    if not math.isfinite(largest):
        raise BadModelError(f"The weights for {name} hold NaN or infinity. {FETCH_AGAIN}")
    if kind is _Kind.F16 and largest > _LARGEST_F16:
        raise BadModelError(f"The weights for {name} are too large for f16. Use --quant bf16.")
    return gguf.quantize(np.ascontiguousarray(block), kind).tobytes()
