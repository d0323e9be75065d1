"""Reading a checkpoint's files, which may be missing, cut short or not what their names say."""

import codecs
import math
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from appliance.core.errors import BadModelError
from appliance.core.units import MB, format_size
from appliance.models.convert.architectures import PULL_A_GGUF
from appliance.models.formats.filenames import WEIGHTS, WEIGHTS_INDEX
from appliance.models.formats.registry import sniff

FETCH_AGAIN = "Download or copy the checkpoint again."

_LARGEST_TEXT = 200 * MB

T = TypeVar("T")

LARGEST_COUNT = 2**31 - 1
Count = Annotated[int, msgspec.Meta(ge=1, le=LARGEST_COUNT)]
Floats = NDArray[np.float32]

# numpy has no bfloat16, which is why the safetensors library cannot do the reading itself.
FLOAT_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def require_file(path: Path) -> None:
    if not path.is_file():
        raise BadModelError(f"The checkpoint has no {path.name}. {FETCH_AGAIN}")
    if sniff(path) == "lfs":
        raise BadModelError(
            f"{path.name} is a Git LFS pointer, not the file itself. "
            "Run `git lfs pull` in the checkpoint's folder."
        )


def damaged(name: str, reason: object) -> BadModelError:
    return BadModelError(f"{name} is damaged: {str(reason)[:300].rstrip('.')}. {FETCH_AGAIN}")


def read_text(path: Path) -> str:
    require_file(path)
    if path.stat().st_size > _LARGEST_TEXT:
        raise damaged(path.name, f"it is larger than {format_size(_LARGEST_TEXT)}")
    try:
        return path.read_bytes().removeprefix(codecs.BOM_UTF8).decode()
    except UnicodeDecodeError as error:
        raise damaged(path.name, "it is not UTF-8 text") from error


def parse_json(text: str | bytes, kind: type[T], name: str) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise damaged(name, error) from error


def read_json(path: Path, kind: type[T]) -> T:
    return parse_json(read_text(path), kind, path.name)


def read_optional_json(path: Path, kind: type[T]) -> T:
    """Like `read_json`, but an absent file counts as an empty object."""
    return read_json(path, kind) if path.exists() else parse_json("{}", kind, path.name)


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
