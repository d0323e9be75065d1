"""The built-in house and its sentences, as `cottage.toml` has them."""

import functools
from importlib.resources import files

import msgspec
from msgspec.structs import replace

# A state, or else a level.
Value = str | float


class Entity(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    domain: str
    area: str
    state: str
    level: float | None = None
    device_class: str = ""
    unit: str = ""

    @property
    def id(self) -> str:
        return f"{self.domain}.{self.name.lower().replace(' ', '_')}"

    def set_to(self, value: Value) -> "Entity":
        match self.domain, value:
            case "cover", str(state):
                return replace(self, state=state, level=100 if state == "open" else 0)
            case _, str(state):
                return replace(self, state=state)
            case "cover", _:
                return replace(self, state="open" if value else "closed", level=value)
            case "light" | "fan", _:
                return replace(self, state="on", level=value) if value else self.set_to("off")
        return replace(self, level=value)


# By their names.
Entities = dict[str, Entity]


class Sentence(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    text: str
    room: str
    given: dict[str, Value] = {}
    wants: dict[str, Value] = {}
    answers: list[str] = []


class Cottage(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    devices: list[Entity]
    sentences: list[Sentence]

    def before(self, sentence: Sentence) -> Entities:
        entities = {entity.name: entity for entity in self.devices}
        return entities | {name: entities[name].set_to(it) for name, it in sentence.given.items()}


@functools.cache
def cottage() -> Cottage:
    """Blocks the first time."""
    text = files(__package__).joinpath("cottage.toml").read_bytes()
    return msgspec.toml.decode(text, type=Cottage)
