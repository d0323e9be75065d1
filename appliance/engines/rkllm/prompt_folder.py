"""Where saved prompts lie. The daemon may import this, to delete them with their model."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from appliance.home import Home


def folder() -> Path:
    return Home.from_environment().cache / "rkllm"


def stem(model: Path, *details: object) -> str:
    return "-".join(hashlib.sha256(repr(it).encode()).hexdigest()[:24] for it in (model, *details))


def forget_prompts(models: Iterable[Path]) -> None:
    for model in models:
        for file in list(folder().glob(f"{stem(model)}-*")):
            file.unlink(missing_ok=True)
