"""Which devices and areas a person has named. In doubt, none.

A listed name may be part of one that is not: "the 3D printer", "the TV in the attic". In English,
the words around it tell. In other languages only whole names are found.
"""

from itertools import pairwise

from appliance.home_assistant.house import Device, House, words_of

# A command is short, and each name is looked for in all of it.
_LONGEST = 1000
# Each stands for a listed name among the sentence's words. The first is followed by its number.
_DEVICE, _AREA = "#", "@"
# What people call a domain's devices. Not "switch", which is mostly a verb.
_KINDS = {
    "light": {"light", "lamp"},
    "fan": {"fan"},
    "climate": {"thermostat", "heating"},
    "media_player": {"music", "speaker"},
    "vacuum": {"vacuum"},
}
_ENGLISH = set(words_of("the my turn switch set please on off"))
# Beside a name, these leave its meaning alone.
_NEUTRAL = _ENGLISH | set(
    words_of(
        "all both our and then now is in to at by for up down back "
        "start stop pause unpause resume return mute unmute dim volume brightness speed"
    )
)
# With these, a sentence may be about anything but what it names.
_QUALIFIERS = set(words_of("except but not other upstairs downstairs floor"))


class Sentence:
    def __init__(self, text: str, house: House) -> None:
        self.house = house
        rest = f" {' '.join(words_of(text if len(text) <= _LONGEST else ''))} "
        # The whole names that were said, and the areas that were said apart from those.
        self.names: list[str] = []
        self.areas: tuple[str, ...] = ()
        for spelt, name in house.spelt_names:
            if spelt in rest:
                rest = rest.replace(spelt, f" {_DEVICE}{len(self.names)} ")
                self.names.append(name)
        self._rest = rest
        for spelt, area in house.spelt_areas:
            if spelt in rest:
                rest = rest.replace(spelt, f" {_AREA} ")
                self.areas += (area,)
        self._words = rest.split()
        self.is_english = not _ENGLISH.isdisjoint(self._words)

    def has(self, text: object) -> bool:
        """Outside the devices' names."""
        words = words_of(text) if isinstance(text, str) else []
        return bool(words) and f" {' '.join(words)} " in self._rest

    def means(self, device: Device) -> bool:
        """By its name, or by its kind with its area or a word of its own: "the Acme vacuum"."""
        is_there = any(area in self.areas for area in device.areas)
        if self.areas and not is_there:
            return False
        kinds = _KINDS.get(device.domain, set())
        own = self.house.own_words(device) - kinds - _NEUTRAL
        marks = {f"{_DEVICE}{at}" for at, name in enumerate(self.names) if name in device.names}
        if marks:
            return not self.is_english or bool(self._neighbours(marks, kinds))
        return any(is_there or beside & own for beside in self._neighbours(kinds, own))

    def means_all(self, domain: str) -> bool:
        """As in "the lights in the kitchen"."""
        return bool(self._neighbours(_KINDS.get(domain, set()), set()))

    def _neighbours(self, wanted: set[str], harmless: set[str]) -> list[set[str]]:
        """The words on either side, for each place where one of `wanted` stands unqualified."""
        if (_QUALIFIERS - harmless).intersection(self._words) or self._has_unknown_place():
            return []
        places = (at for at, word in enumerate(self._words) if word in wanted)
        sides = (
            {*self._words[max(0, at - 1) : at], *self._words[at + 1 : at + 2]} for at in places
        )
        return [beside for beside in sides if beside <= _NEUTRAL | harmless | {_AREA}]

    def _has_unknown_place(self) -> bool:
        words = [word for word in self._words if word not in ("the", "my", "our")]
        after_in = {place for word, place in pairwise(words) if word == "in"}
        return not after_in <= {_AREA, "here"}
