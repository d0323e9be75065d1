"""Houses and their sentences, in the layout of allenporter/home-assistant-datasets.

A house is a folder: `_fixtures.yaml` furnishes it, and its other YAML files hold sentences.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from bench.errors import BenchError

BUILT_IN = Path(__file__).with_name("flat")
_FIXTURES = "_fixtures.yaml"

T = TypeVar("T")


class State(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    state: str | None = None
    attributes: dict[str, Any] = {}


States = dict[str, State]


class Area(msgspec.Struct):
    id: str
    name: str
    floor: str | None = None


class Device(msgspec.Struct):
    id: str
    name: str
    area: str | None = None
    timers: bool = False


class Entity(msgspec.Struct):
    id: str
    name: str
    area: str | None = None
    device: str | None = None
    state: str | bool | float | None = None
    attributes: dict[str, Any] = {}


class Fixtures(msgspec.Struct):
    entities: list[Entity]
    areas: list[Area] = []
    devices: list[Device] = []


class Scene(msgspec.Struct):
    """How the house is before any of these sentences, and how it should be afterwards."""

    sentences: list[str]
    context_device: str | None = None
    setup: States = {}
    expect_changes: States = {}
    # Only the names of the attributes count, which some files give with values.
    ignore_changes: dict[str, list[str] | dict[str, Any]] = {}
    expect_response: str | list[str] = []


class _Scenes(msgspec.Struct):
    tests: list[Scene]


@dataclass(frozen=True, eq=False)
class Case:
    file: Path
    sentence: str
    scene: Scene


@dataclass(frozen=True)
class House:
    folder: Path
    fixtures: Fixtures
    cases: list[Case]


def read_houses(folder: Path) -> list[House]:
    """The house in this folder, or all those below it."""
    houses = [_read_house(path.parent) for path in sorted(folder.rglob(_FIXTURES))]
    if not any(house.cases for house in houses):
        raise BenchError(f"{folder} holds no house: a {_FIXTURES}, with sentences beside it.")
    return [house for house in houses if house.cases]


def _read_house(folder: Path) -> House:
    fixtures = _read(folder / _FIXTURES, Fixtures)
    cases = []
    for file in sorted(set(folder.glob("*.yaml")) - {folder / _FIXTURES}):
        for scene in _read(file, _Scenes).tests:
            if unknown := _unknown_names(scene, fixtures):
                raise BenchError(f"{file} names {', '.join(unknown)}, which {_FIXTURES} lacks.")
            cases += [Case(file, sentence, scene) for sentence in scene.sentences]
    return House(folder, fixtures, cases)


def _unknown_names(scene: Scene, fixtures: Fixtures) -> list[str]:
    named = {*scene.setup, *scene.expect_changes} - {entity.id for entity in fixtures.entities}
    if scene.context_device:
        named |= {scene.context_device} - {device.id for device in fixtures.devices}
    return sorted(named)


def _read(file: Path, kind: type[T]) -> T:
    try:
        return msgspec.yaml.decode(file.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError) as error:
        raise BenchError(f"{file} cannot be read: {error}") from error
