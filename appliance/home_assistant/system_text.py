"""Home Assistant's system text, taken apart by how often each part changes."""

import functools
import re
from dataclasses import dataclass

import msgspec

from appliance.core.request import Message
from appliance.home_assistant.house import Device, House

# In characters. Some 1,500 devices, whose YAML takes a second to read.
_LONGEST = 100_000
_HEADING = "An overview of the areas and the devices in this smart home:\n- names: "
_END_OF_LIST = re.compile(r"\n(?!- names: | )|$")
# The first words of the only lines in Home Assistant's own text that are the same for every room.
_RULES, _HINT = "You ARE equipped to answer", "When controlling Home Assistant"
_ROOM = ("You are in area ", "When a user asks to turn on all", "This device is not able to start")
_CLOCK = re.compile(r"\d\d?:\d\d")


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    names: str
    domain: str
    areas: str = ""


@dataclass(frozen=True)
class SystemText:
    # The owner's instructions and Home Assistant's rules.
    fixed: str
    # As YAML, under a heading.
    devices: str
    # The room, the clock, and whatever an automation has added.
    changing: str
    house: House
    owners_text: int


def has_device_list(message: Message) -> bool:
    is_system_text = message.role == "system" and not message.images
    return is_system_text and len(message.content) <= _LONGEST and _HEADING in message.content


def take_apart(text: str) -> SystemText | None:
    """None if its devices are not listed in the known way."""
    start = text.index("\n", text.index(_HEADING)) + 1
    end = _END_OF_LIST.search(text, start)
    assert end
    devices = text[start : end.start()]
    if not (house := _house(devices)):
        return None
    *before, heading = text[: start - 1].split("\n")
    after = text[end.start() :].strip("\n").split("\n")
    fixed = [line for line in before if not _changes(line)]
    fixed += [line for line in after if line.startswith(_HINT)]
    changing = [line for line in after if not line.startswith(_HINT)]
    changing += [line for line in before if _changes(line)]
    rules = text.find(_RULES, 0, start)
    owners_text = rules if rules >= 0 else start - len(heading) - 1
    return SystemText(
        "\n".join(fixed), f"{heading}\n{devices}", "\n".join(changing), house, owners_text
    )


def _changes(line: str) -> bool:
    return line.startswith(_ROOM) or bool(_CLOCK.search(line))


@functools.lru_cache(maxsize=4)
def _house(listing: str) -> House | None:
    import yaml  # Only homes with Home Assistant spend the memory.

    try:
        # This loader makes nothing but text, lists and maps, so a lamp called 12 stays a name.
        entries = msgspec.convert(yaml.load(listing, yaml.BaseLoader), list[_Entry])
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError):
        return None
    return House([Device(_split(it.names), it.domain, _split(it.areas)) for it in entries])


def _split(names: str) -> tuple[str, ...]:
    return tuple(filter(None, names.split(", ")))
