"""Home Assistant's system text, taken apart by how often each part changes."""

import functools
import re
from dataclasses import dataclass
from typing import Annotated

import msgspec

from appliance.core.request import Message
from appliance.home_assistant.house import Device, House

# In characters. Some 1,500 devices, whose YAML takes a second to read.
_LONGEST = 100_000
_HEADING = "An overview of the areas and the devices in this smart home:\n- names: "
_END_OF_LIST = re.compile(r"\n(?!- names: | )|$")
_HINT = "When controlling Home Assistant"
_ROOM = ("You are in area ", "When a user asks to turn on all", "This device is not able to start")
# A line that tells the time, and not a rule that has one in it.
_CLOCK = re.compile(r"(?i)\W*(the )?(current (date|time)|time is|it is|today is).*\d:\d\d[^:]*$")
# Where several APIs are merged. The names differ by device, and each has its API in it anyway.
_TOOL_NAMES = re.compile(r'(?m)^(Follow these instructions for tools from "[^"\n]*") \(.*\):$')


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    names: Annotated[str, msgspec.Meta(min_length=1)]
    domain: str
    areas: str = ""


@dataclass(frozen=True)
class SystemText:
    # The owner's instructions and Home Assistant's rules.
    fixed: str
    # As YAML, under a heading.
    devices: str
    # What another API or an automation has added.
    additions: str
    # The room and the clock.
    changing: str
    house: House


def has_device_list(message: Message) -> bool:
    is_system_text = message.role == "system" and not message.images
    return is_system_text and len(message.content) <= _LONGEST and _HEADING in message.content


def take_apart(text: str) -> SystemText | None:
    """None if its devices are not listed in the known way."""
    text = _TOOL_NAMES.sub(r"\1:", text)
    start = text.index("\n", text.index(_HEADING)) + 1
    end = _END_OF_LIST.search(text, start)
    assert end
    devices = text[start : end.start()]
    if not (house := _house(devices)):
        return None
    *before, heading = text[: start - 1].split("\n")
    after = text[end.start() :].strip("\n").split("\n")
    fixed = [it for it in before if not _changes(it)] + [it for it in after if it.startswith(_HINT)]
    additions = [it for it in after if not (_changes(it) or it.startswith(_HINT))]
    changing = [it for it in (*after, *before) if _changes(it)]
    parts = fixed, [heading, devices], additions, changing
    fixed_text, device_text, added_text, changing_text = map("\n".join, parts)
    return SystemText(fixed_text, device_text, added_text, changing_text, house)


def _changes(line: str) -> bool:
    return line.startswith(_ROOM) or bool(_CLOCK.match(line))


@functools.lru_cache(maxsize=4)
def _house(listing: str) -> House | None:
    import yaml  # Only homes with Home Assistant spend the memory.

    try:
        # This loader makes nothing but text, lists and maps, so a lamp called 12 stays a name.
        entries = msgspec.convert(yaml.load(listing, yaml.BaseLoader), list[_Entry])
        msgspec.json.encode(entries)  # An escape may stand for half a character.
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError):
        return None
    return House([Device(_split(it.names), it.domain, _split(it.areas)) for it in entries])


def _split(names: str) -> tuple[str, ...]:
    """A comma may also be part of a name."""
    return tuple(dict.fromkeys(filter(None, (names, *names.split(", ")))))
