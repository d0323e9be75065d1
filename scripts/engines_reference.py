"""`make docs`: write the table of docs/engines.md from the engines' declarations."""

from collections.abc import Callable
from pathlib import Path
from typing import get_args

from appliance.engines.protocol import Ability
from appliance.engines.registry import ENGINES
from appliance.engines.spec import EngineSpec

PAGE = Path(__file__).parent.parent / "docs/engines.md"
MARK = "<!-- This table is written by `make docs`. -->\n\n"

_ABILITIES: dict[Ability, str] = {
    "adapters": "LoRA adapters",
    "batching": "Several replies at once",
    "echo": "`echo`",
    "grammar": "Tools and schemas held by a grammar",
    "infill": "`suffix`",
    "logit_bias": "`logit_bias`",
    "logprobs": "`logprobs`",
}


def _row(title: str, cell: Callable[[EngineSpec], str | bool]) -> str:
    cells = (
        {True: "yes", False: "no"}[it] if isinstance(it, bool) else it for it in map(cell, ENGINES)
    )
    return f"| {' | '.join([title, *cells])} |\n"


def _ability_row(ability: Ability) -> str:
    return _row(_ABILITIES[ability], lambda spec: ability in spec.abilities)


def page() -> str:
    rows = [
        _row("", lambda spec: f"`{spec.name}`"),
        _row("---", lambda _: "---"),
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
    before, _, after = PAGE.read_text().partition(MARK)
    return before + MARK + "".join(rows) + after[after.index("\n\n") + 1 :]


if __name__ == "__main__":
    PAGE.write_text(page())
