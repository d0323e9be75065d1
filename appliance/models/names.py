"""What models are called."""

import re
from typing import NamedTuple

from appliance.core.errors import InvalidRequestError

DEFAULT = "default"

_WORD = r"\w[\w.-]*"
_NAME = re.compile(rf"{_WORD}(/{_WORD})*(:{_WORD})?")
_LONGEST = 128


class Reference(NamedTuple):
    """`model`, `model+adapter` or `model+adapter@0.5`."""

    model: str
    adapter: str | None
    scale: float | None


def normalise(name: str) -> str:
    return name.strip().lower().removesuffix(":latest")


def check_name(name: str) -> str:
    """`name` as it is stored, if the owner may give it to a model, an alias or an adapter."""
    stored = normalise(name)
    if stored == DEFAULT:
        raise InvalidRequestError(
            "`default` always means the active model. Choose that with: rockling use NAME",
            param="name",
        )
    if len(stored) > _LONGEST or not _NAME.fullmatch(stored):
        raise InvalidRequestError(
            f"{name[:_LONGEST]!r} cannot be a name. Use up to {_LONGEST} letters, digits, dots, "
            "hyphens and underscores, with an optional :tag.",
            param="name",
        )
    return stored


def name_from(text: str) -> str:
    """A valid name, which is also a safe folder name, out of any text."""
    name = re.sub(r"[^\w.-]+", "-", text.lower()).encode()[:100].decode(errors="ignore").strip(".-")
    return name if name and name != DEFAULT else "model"


def parse_reference(text: str) -> Reference:
    model, plus, rest = text.partition("+")
    if not plus:
        return Reference(text, None, None)
    adapter, at, scale = rest.partition("@")
    if at and not re.fullmatch(r"-?(\d{1,2}(\.\d*)?|\.\d+)", scale.strip()):
        raise InvalidRequestError(
            "An adapter's scale is a number below 100, as in model+adapter@0.5.", param="model"
        )
    return Reference(model, normalise(adapter), float(scale) if at else None)
