"""The table of file formats: how each is recognised, and what reads it."""

import pkgutil
import re
from dataclasses import dataclass
from pathlib import Path

from appliance.core.errors import BadModelError
from appliance.engines.model_info import ModelInfo


@dataclass(frozen=True)
class FileFormat:
    # A pattern for its first bytes. A format without one is known by its suffix.
    signature: bytes | None = None
    # Set if a file with this suffix is meant as a model.
    suffix: str | None = None
    # "module:function" in this package, from a path to its `ModelInfo`. Only a child imports it.
    reader: str | None = None
    # Why such a file cannot be run by itself, as the rest of a sentence that its name begins.
    problem: str | None = None


FORMATS = {
    "gguf": FileFormat(rb"GGUF", ".gguf", "gguf:inspect_gguf"),
    "rkllm": FileFormat(rb"\xda\xee\xb3\x36", ".rkllm", "rkllm:inspect_rkllm"),
    "ctranslate2": FileFormat(rb"(?s).{6}WhisperSpec\x00", reader="speech:inspect_whisper"),
    "rknn": FileFormat(
        rb"RKNN",
        problem="is an image encoder for the NPU, not a model. It belongs beside its .rkllm file",
    ),
    "ggml": FileFormat(
        rb"lmgg|fmgg|tjgg|algg|ggml",
        ".bin",
        problem="is in the old ggml format, which nothing runs any more. Get a GGUF build of the "
        "same model, or its safetensors checkpoint, with `rockling pull OWNER/REPOSITORY`",
    ),
    "lfs": FileFormat(
        rb"version https://git-lfs",
        problem="is a Git LFS pointer, not the model itself. Run `git lfs pull`, or use "
        "`rockling pull`",
    ),
    "html": FileFormat(
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)",
        problem="is an HTML page, not a model. Use the file's download link, with `rockling pull`",
    ),
    "archive": FileFormat(
        rb"PK\x03\x04|\x1f\x8b|\x80[\x02-\x05]",
        problem="is an archive or a PyTorch pickle. Use a GGUF file or a safetensors checkpoint",
    ),
    "safetensors": FileFormat(
        rb"(?s).{4}\x00{4}\s*\{",
        ".safetensors",
        "fastllm:inspect_safetensors",
        "is part of a checkpoint. Convert its folder with `rockling import FOLDER`",
    ),
    "empty": FileFormat(rb"\Z", problem="is empty. Copy or download it again"),
    "flm": FileFormat(suffix=".flm", reader="fastllm:inspect_flm"),
    "onnx": FileFormat(suffix=".onnx", reader="speech:inspect_onnx"),
}
MODEL_SUFFIXES = tuple(it.suffix for it in FORMATS.values() if it.suffix)
# Those that make an address name a file. Stored sources' keys depend on it, so it cannot grow.
ADDRESS_SUFFIXES = (".gguf", ".rkllm", ".safetensors")
# Those in which a file is a model by itself.
WEIGHT_FORMATS = tuple(name for name, it in FORMATS.items() if not it.problem)

_NOT_A_MODEL = "is not a model. Rockling reads GGUF, RKLLM, .flm and safetensors files, and voices"


def sniff(path: Path) -> str:
    """The first of the `FORMATS` that fits, or "unknown"."""
    with path.open("rb") as file:
        start = file.read(512)
    for name, it in FORMATS.items():
        if re.match(it.signature, start) if it.signature else path.suffix.lower() == it.suffix:
            return name
    return "unknown"


def wrong_format(path: Path, format_name: str) -> BadModelError:
    problem = FORMATS.get(format_name, FileFormat()).problem
    return BadModelError(f"{path.name} {problem or _NOT_A_MODEL}.")


def inspect(path: Path) -> ModelInfo:
    """For a child process, since model files are untrusted."""
    format_name = "unknown"
    try:
        format_name = sniff(path)
        if not (reader := FORMATS.get(format_name, FileFormat()).reader):
            raise wrong_format(path, format_name)
        info: ModelInfo = pkgutil.resolve_name(f"{__package__}.{reader}")(path)
        return info
    except BadModelError as error:
        problem = error.message
    except OSError as error:
        problem = f"{path.name} cannot be read: {error.strerror}. Let the daemon's user read it."
    return ModelInfo(format=format_name, problem=problem)
