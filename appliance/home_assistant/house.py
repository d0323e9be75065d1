"""The devices and areas that Home Assistant has listed."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

# From here on scripts have no spaces, so each character counts as a word.
_UNSPACED = "\u2e80-\U0003ffff"
# These are asked about now and then, and the rest is switched all day.
_ONLY_READ = ("binary_sensor", "calendar", "event", "person", "sensor", "weather")
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W{_UNSPACED}]+")


def words_of(text: str) -> list[str]:
    """The same whatever the case, punctuation or plural."""
    found = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    return [word.removesuffix("s") if len(word) > 2 else word for word in found]


def is_among(name: object, names: tuple[str, ...]) -> bool:
    """As Home Assistant compares them."""
    return isinstance(name, str) and name.strip().casefold() in map(str.casefold, names)


@dataclass(frozen=True, eq=False)
class Device:
    # Each as it is listed, which may be several with commas between, and then one by one.
    names: tuple[str, ...]
    domain: str
    areas: tuple[str, ...]

    @property
    def words(self) -> set[str]:
        return set(words_of(self.names[0]))


class House:
    def __init__(self, devices: list[Device]) -> None:
        self.devices = devices
        self.areas = tuple(dict.fromkeys(area for it in devices for area in it.areas))
        self.spelt_names = _longest_first({name for it in devices for name in it.names})
        self.spelt_areas = _longest_first(set(self.areas))
        self._uses = Counter(word for device in devices for word in device.words)
        self._uses.update(word for area in self.areas for word in words_of(area))

    @cached_property
    def spoken_names(self) -> tuple[str, ...]:
        """Each name and alias by itself, the likeliest to be said first."""
        devices = sorted(self.devices, key=lambda device: device.domain in _ONLY_READ)
        names = (*self.areas, *(name for device in devices for name in device.names))
        return tuple(dict.fromkeys(name for name in names if ", " not in name))

    def called(self, name: object) -> list[Device]:
        return [device for device in self.devices if is_among(name, device.names)]

    def within(self, area: object) -> list[Device]:
        return [device for device in self.devices if is_among(area, device.areas)]

    def own_words(self, device: Device) -> set[str]:
        """Those of its names that no other device or area has, such as its brand."""
        return {word for word in device.words if self._uses[word] == 1}


def _longest_first(names: set[str]) -> list[tuple[str, str]]:
    """Each name's words, with a space on both sides of each, and the name."""
    spelt = ((f" {' '.join(words)} ", name) for name in names if (words := words_of(name)))
    return sorted(spelt, key=lambda pair: (-len(pair[0]), pair))
