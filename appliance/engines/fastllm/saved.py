"""The .flm file that a checkpoint is saved as, so that later loads need not quantise it again."""

import hashlib
import shutil
from collections.abc import Iterable
from pathlib import Path

from appliance.engines.fastllm.shape import CHECKED_TYPES
from appliance.engines.protocol import Load


def is_possible(model_type: str | None, precision: str) -> bool:
    """fastllm crashes when it saves int4 groups, and may do worse with an untested type."""
    return precision != "int4" and model_type in CHECKED_TYPES


def folder(checkpoint: Path) -> Path:
    """On the models' disk, and hidden so that the library does not list it as a model."""
    return checkpoint.with_name(f".{checkpoint.name}.fastllm")


def path(load: Load) -> Path:
    """A change to the checkpoint or to the library gives another name."""
    checkpoint = Path(load.path)
    sources = [*checkpoint.parent.glob("*.safetensors"), checkpoint.with_name("config.json")]
    changes = sorted(source.stat().st_mtime_ns for source in sources)
    digest = hashlib.sha256(repr((load.stamp, changes)).encode()).hexdigest()[:12]
    return folder(checkpoint) / f"{load.options.precision}-{digest}.flm"


def forget(files: Iterable[Path]) -> None:
    for file in files:
        shutil.rmtree(folder(file), ignore_errors=True)
