"""What a tool's name tells. Home Assistant calls them INTEGRATION__NAME, or just NAME of old."""

from collections import Counter

from appliance.core.request import Tool


def bare_name(name: str) -> str:
    return name.rpartition("__")[2]


def short_names(tools: list[Tool]) -> dict[str, str]:
    """By their full names, for those that have a prefix and are unique without it.

    A small model that is to switch a light begins `light__`, and finds no tool there that does it.
    """
    uses = Counter(bare_name(tool.name) for tool in tools)
    names = {tool.name: bare_name(tool.name) for tool in tools}
    return {
        full: bare for full, bare in names.items() if bare not in ("", full) and uses[bare] == 1
    }


def is_intent(name: str) -> bool:
    """As opposed to one of the owner's scripts, whose parameters may mean anything."""
    return bare_name(name).startswith("Hass") or bare_name(name) == "GetLiveContext"


def needs_timers(name: str) -> bool:
    """Whether it is offered only to devices that have timers."""
    return is_intent(name) and "Timer" in name and bare_name(name) != "HassCancelAllTimers"
