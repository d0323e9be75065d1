"""A checkpoint's tensors as GGUF's: planned before any is read, then written block by block."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from appliance.core.errors import BadModelError
from appliance.models.convert.architectures import PULL_A_GGUF, Architecture, Layout
from appliance.models.convert.checkpoint import FETCH_AGAIN, FLOAT_TYPES, Floats, StoredTensor
from appliance.models.convert.hyperparameters import Hyperparameters

_BLOCK_VALUES = 1 << 20
_EMBEDDING, _OUTPUT = "token_embd.weight", "output.weight"

_Kind = gguf.GGMLQuantizationType

PRECISIONS = {"f32": _Kind.F32, "f16": _Kind.F16, "bf16": _Kind.BF16}

_LARGEST_F16 = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    blocks: Iterable[Floats]  # its values in order, read once and a few megabytes at a time


@dataclass(frozen=True)
class _Wanted:
    source: str
    shape: tuple[int, ...]
    layout: Layout
    zeros: bool = False  # in place of anything stored


def plan_tensors(
    architecture: Architecture,
    sizes: Hyperparameters,
    config: Mapping[str, Any],
    stored: Mapping[str, StoredTensor],
) -> list[Tensor]:
    wanted = dict(_wanted(architecture, sizes, config))
    unclaimed = {
        name.removeprefix(architecture.prefix): tensor
        for name, tensor in stored.items()
        if not name.endswith(architecture.ignored)
    }
    if _OUTPUT in wanted and (sizes.tie_word_embeddings or sizes.pooling):
        # A shared matrix may be stored under either name, or both. An embedder needs no output.
        output = unclaimed.pop(wanted.pop(_OUTPUT).source, None)
        if output and sizes.tie_word_embeddings:
            unclaimed.setdefault(wanted[_EMBEDDING].source, output)

    tensors = []
    for name, want in wanted.items():
        if want.zeros:
            tensors.append(Tensor(name, want.shape, [np.zeros(want.shape, np.float32)]))
        else:
            source = _checked(unclaimed.pop(want.source, None), want)
            tensors.append(Tensor(name, want.shape, _blocks(source, want, sizes)))
    if unclaimed:
        raise BadModelError(
            f"The checkpoint holds {min(it.name for it in unclaimed.values()):.200}, which the "
            f"model in its config.json has no place for. {PULL_A_GGUF}"
        )
    if sizes.rope.kind == "llama3":
        divisors = sizes.rope.llama3_divisors(sizes.head)
        tensors.append(Tensor("rope_freqs.weight", divisors.shape, [divisors]))
    return tensors


def _wanted(
    architecture: Architecture, sizes: Hyperparameters, config: Mapping[str, Any]
) -> Iterator[tuple[str, _Wanted]]:
    for layer in range(sizes.layers):
        for module in architecture.modules:
            if layer and "{}" not in module.source:
                continue
            source, target = module.source.format(layer), module.target.format(layer)
            shape = tuple(getattr(sizes, size) for size in module.shape)
            yield f"{target}.weight", _Wanted(f"{source}.weight", shape, module.layout)
            stored = config.get(module.bias) if isinstance(module.bias, str) else module.bias
            if stored or module.zero_bias:
                bias = _Wanted(f"{source}.bias", shape[:1], module.layout, zeros=not stored)
                yield f"{target}.bias", bias


def _checked(source: StoredTensor | None, want: _Wanted) -> StoredTensor:
    if source is None:
        raise BadModelError(
            f"The checkpoint lacks the tensor {want.source}; a shard may be missing. {FETCH_AGAIN}"
        )
    if source.dtype not in FLOAT_TYPES:
        raise BadModelError(
            f"{source.name} is stored as {source.dtype}, and only f32, f16 and bf16 weights "
            f"can be converted. {PULL_A_GGUF}"
        )
    shape = want.shape[::-1] if want.layout is Layout.TRANSPOSED else want.shape
    if want.layout is Layout.LONGER and source.shape[:1] > shape[:1]:
        shape = source.shape[:1] + shape[1:]
    if source.shape != shape:
        raise BadModelError(
            f"{source.name} has the shape {list(source.shape)}, but config.json implies "
            f"{list(shape)}. Check that the weights and config.json are from the same model."
        )
    return source


def _blocks(source: StoredTensor, want: _Wanted, sizes: Hyperparameters) -> Iterator[Floats]:
    layout, rows, head = want.layout, want.shape[0], sizes.head
    if layout is Layout.TRANSPOSED:
        yield source.read(0, source.shape[0]).T
    elif layout is Layout.ROTARY_HALVES:
        for first in range(0, rows, head):
            yield source.read(first, head).reshape(2, head // 2, -1).swapaxes(0, 1)
    elif layout is Layout.ROTARY_PAIRS:
        order = np.r_[0 : sizes.rotated : 2, 1 : sizes.rotated : 2, sizes.rotated : head]
        for first in range(0, rows, head):
            yield source.read(first, head)[order]
    else:
        step = max(1, _BLOCK_VALUES // math.prod(source.shape[1:]))
        for first in range(0, rows, step):
            yield source.read(first, min(step, rows - first))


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
            for block in tensor.blocks:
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
