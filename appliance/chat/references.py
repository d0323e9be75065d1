"""Finding what a schema's `$ref` points to. Nothing is fetched."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote


def target_of(reference: str, root: dict[str, Any]) -> dict[str, Any] | None:
    """By a JSON pointer or an anchor, from the root or from the part that has that `$id`."""
    address, _, fragment = reference.partition("#")
    node: object = _named(root, {"$id": address}) if address else root
    if fragment and not fragment.startswith("/"):
        return _named(node, {"$anchor": fragment, "$id": f"#{fragment}"})
    for step in unquote(fragment).split("/")[1:]:
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        key = step.replace("~1", "/").replace("~0", "~")
        node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else None


def _named(root: object, names: dict[str, str]) -> dict[str, Any] | None:
    found = (it for it in _objects(root) if any(it.get(key) == names[key] for key in names))
    return next(found, None)


def _objects(node: object) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
        node = [*node.values()]
    if isinstance(node, list):
        for item in node:
            yield from _objects(item)
