"""What each engine can do, from its declaration."""

from collections.abc import Callable
from typing import get_args

from appliance.engines.protocol import Ability
from appliance.engines.registry import ENGINES
from appliance.engines.spec import EngineSpec
from scripts.reference.markdown import table

_ABILITIES: dict[Ability, str] = {
    "adapters": "LoRA adapters",
    "batching": "Several replies at once",
    "echo": "`echo`",
    "grammar": "Tools and schemas held by a grammar",
    "infill": "`suffix`",
    "logit_bias": "`logit_bias`",
    "logprobs": "`logprobs`",
}


def _row(title: str, cell: Callable[[EngineSpec], str | bool]) -> list[str]:
    words: dict[str | bool, str] = {True: "yes", False: "no"}
    return [title, *(words.get(it, str(it)) for it in map(cell, ENGINES))]


def _ability_row(ability: Ability) -> list[str]:
    return _row(_ABILITIES[ability], lambda spec: ability in spec.abilities)


def text() -> str:
    rows = [
        _row("Runs on", lambda spec: spec.device.upper() if spec.device else "another server"),
        _row("Files", lambda spec: ", ".join(sorted(spec.formats)) if spec.device else "none"),
        _row("`engine install`", lambda spec: ", ".join(spec.installers) or "not needed"),
        _row("Chat and completion", lambda spec: "generate" in spec.tasks),
        _row("Embeddings", lambda spec: "embed" in spec.tasks),
        _row("Reranking", lambda spec: "rerank" in spec.tasks),
        _row("Speech to text", lambda spec: "transcribe" in spec.tasks),
        _row("Text to speech", lambda spec: "speak" in spec.tasks),
        _row("Images", lambda spec: spec.sees_images),
        *map(_ability_row, get_args(Ability)),
    ]
    return table(_row("", lambda spec: f"`{spec.name}`"), rows)
