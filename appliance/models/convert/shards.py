"""The tensors in a checkpoint's safetensors files."""

import math
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from appliance.core.errors import BadModelError
from appliance.models.convert.architectures import PULL_A_GGUF
from appliance.models.convert.checkpoint import damaged, parse_json, read_json, require_file
from appliance.models.formats.filenames import WEIGHTS, WEIGHTS_INDEX

Floats = NDArray[np.float32]

# numpy has no bfloat16, which is why the safetensors library cannot do the reading itself.
FLOAT_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


@dataclass(frozen=True)
class StoredTensor:
    name: str
    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def read(self, first_row: int, rows: int) -> Floats:
        stored_as = np.dtype(FLOAT_TYPES[self.dtype])
        row_size = math.prod(self.shape[1:])
        offset = self.offset + first_row * row_size * stored_as.itemsize
        values = np.fromfile(self.file, stored_as, rows * row_size, offset=offset)
        if values.size != rows * row_size:
            raise damaged(self.file.name, "it shrank during the conversion")
        if self.dtype == "BF16":  # The upper half of a float32.
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return values.astype(np.float32, copy=False).reshape(rows, *self.shape[1:])


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def stored_tensors(folder: Path) -> dict[str, StoredTensor]:
    tensors: dict[str, StoredTensor] = {}
    for shard in _shards(folder):
        for tensor in _tensors_in(shard):
            if (first := tensors.setdefault(tensor.name, tensor)) is not tensor:
                raise BadModelError(
                    f"Both {first.file.name} and {shard.name} hold {tensor.name:.200}. "
                    "Keep only one set of weights in the folder."
                )
    return tensors


def _shards(folder: Path) -> list[Path]:
    if (whole := folder / WEIGHTS).exists():
        return [whole]
    if (index := folder / WEIGHTS_INDEX).exists():
        names = sorted(set(read_json(index, _Index).weight_map.values()))
        for name in map(PurePosixPath, names):
            if name.is_absolute() or ".." in name.parts:
                raise damaged(index.name, f"it names {name}, which is outside the folder")
        return [folder / name for name in names]
    if shards := sorted(folder.glob("[!.]*.safetensors")):
        return shards
    if any(file.suffix in (".bin", ".pt", ".pth", ".ckpt") for file in folder.iterdir()):
        raise BadModelError(
            "The checkpoint's weights are pickle files, which can run code when they are read. "
            f"Only safetensors are converted. {PULL_A_GGUF}"
        )
    raise BadModelError(f"The checkpoint has no .safetensors file. {PULL_A_GGUF}")


def _tensors_in(shard: Path) -> list[StoredTensor]:
    require_file(shard)
    try:
        # Opening proves that the header is sound and that its tensors fill the file exactly.
        with safe_open(shard, "numpy"), shard.open("rb") as file:
            header = file.read(int.from_bytes(file.read(8), "little"))
            start = file.tell()
    except SafetensorError as error:
        raise damaged(shard.name, f"it is cut short or not safetensors ({error})") from error
    return [
        StoredTensor(name, shard, start + it["data_offsets"][0], it["dtype"], tuple(it["shape"]))
        for name, it in parse_json(header, dict[str, Any], shard.name).items()
        if name != "__metadata__"
    ]
