"""The devices and areas of a house, and which of them a person has named."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

# A command is short, and each name is looked for in all of it.
_LONGEST_SENTENCE = 1000
# From here on scripts have no spaces, so each character counts as a word.
_UNSPACED = "\u2e80-\U0003ffff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W{_UNSPACED}]+")
# What people call a domain's devices in English. Not "switch", which is mostly a verb.
_KINDS = {
    "light": {"light", "lamp"},
    "fan": {"fan"},
    "climate": {"thermostat", "heating"},
    "media_player": {"music", "speaker"},
    "vacuum": {"vacuum"},
}
# Any other word before one of those may tell of a device that is not there: "the disco light".
_PLAIN_WORDS = {"the", "all", "my", "our", "on", "off", "up", "down"}
_BESIDE_NAMES = {"to", "and", "please"}
# Stands in a sentence for a device's name that has been found there.
_NAME = "/"


def _spelt(text: str) -> str:
    """Its words, whatever the case, punctuation or plural, with a space on both sides of each."""
    found = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    return f" {' '.join(word.removesuffix('s') or word for word in found)} "


def is_among(name: object, names: tuple[str, ...]) -> bool:
    """As Home Assistant compares them."""
    return isinstance(name, str) and name.strip().casefold() in map(str.casefold, names)


@dataclass(frozen=True, eq=False)
class Device:
    # Each list has the name first, and then the aliases.
    names: tuple[str, ...]
    domain: str
    areas: tuple[str, ...]


class House:
    def __init__(self, devices: list[Device]) -> None:
        self.devices = devices
        self.areas = tuple(dict.fromkeys(area for it in devices for area in it.areas))
        spelt = [(_spelt(name), device) for device in devices for name in device.names]
        self._longest_first = sorted(spelt, key=lambda pair: -len(pair[0]))
        self._uses = Counter(word for device in devices for word in _words_in(device.names))
        self._uses.update(_words_in(self.areas))

    def called(self, name: object) -> list[Device]:
        return [device for device in self.devices if is_among(name, device.names)]

    def within(self, area: object) -> list[Device]:
        return [device for device in self.devices if is_among(area, device.areas)]

    def own_words(self, device: Device) -> set[str]:
        """Those of its names that no other device or area has, such as its brand."""
        own = {word for word in _words_in(device.names) if self._uses[word] == 1}
        return own - _PLAIN_WORDS - _KINDS.get(device.domain, set())

    def mentions(self, sentence: str) -> "Mentions":
        rest, found = _spelt(sentence if len(sentence) <= _LONGEST_SENTENCE else ""), set()
        for name, _ in self._longest_first:
            if name.strip() and name in rest:
                rest = rest.replace(name, f" {_NAME} ")
                found.add(name)
        devices = [device for name, device in self._longest_first if name in found]
        areas = tuple(area for area in self.areas if _occurs(area, rest))
        return Mentions(self, devices, areas, rest)


@dataclass(frozen=True)
class Mentions:
    house: House
    # Those whose whole name was said.
    devices: list[Device]
    # What was said apart from those names.
    areas: tuple[str, ...]
    _rest: str

    @property
    def only_devices(self) -> bool:
        """Whether whole names were said, and no word that may tell one place from another."""
        said = ["the", *self._rest.split(), "please"]
        beside = {said[at + side] for at, it in enumerate(said) if it == _NAME for side in (-1, 1)}
        is_placed = self.areas or "in" in said
        return bool(beside) and beside <= _PLAIN_WORDS | _BESIDE_NAMES and not is_placed

    def has(self, text: object) -> bool:
        return isinstance(text, str) and _occurs(text, self._rest)

    def names(self, device: Device) -> bool:
        """By its name, or by its kind with its area or a word of its own: "the Acme vacuum"."""
        is_here = any(area in self.areas for area in device.areas)
        if self.areas and not is_here:
            return False
        if device in self.devices:
            return True
        has_own_word = not self.house.own_words(device).isdisjoint(self._rest.split())
        return (is_here or has_own_word) and self.names_kind(device.domain, device.names)

    def names_kind(self, domain: str, names: tuple[str, ...] = ()) -> bool:
        harmless = _PLAIN_WORDS | _words_in(self.areas) | _words_in(names)
        said = self._rest.split()
        return any(
            word in _KINDS.get(domain, ()) and before in harmless
            for before, word in zip(["the", *said], said, strict=False)
        )


def _occurs(text: str, sentence: str) -> bool:
    return bool(_spelt(text).strip()) and _spelt(text) in sentence


def _words_in(names: tuple[str, ...]) -> set[str]:
    return {word for name in names for word in _spelt(name).split()}
