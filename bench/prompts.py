"""A household's prompts. Sizes are in SmolLM2's tokens; other tokenizers differ a little.

Every chat has a system message, because servers disagree about what to put in for a missing one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Literal

import msgspec

from bench.client import Chat

APP_TOKENS = 1600
DOCUMENT_TOKENS = 2300

_ROOMS = ["kitchen", "hall", "garage", "bedroom", "study", "cellar", "attic", "porch", "nursery"]
_DEVICES = ["lamp", "heater", "fan", "blind", "speaker", "socket", "camera", "radio", "lock"]
_STATES = ["on", "off", "idle", "unavailable", "on a timer", "low on battery"]
_PEOPLE = ["Anna", "Ben", "Clara", "David", "Elena", "Frank", "Grace", "Hugo"]
_TRADES = ["plumber", "roofer", "gardener", "painter", "carpenter", "electrician"]
_JOBS = ["inspected", "repaired", "replaced", "cleaned", "moved", "tested"]
_DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"]


def _chat(system: str, user: str) -> Chat:
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


def _device(random: Random) -> str:
    return f"the {random.choice(_ROOMS)} {random.choice(_DEVICES)}"


def _device_state(random: Random) -> str:
    return (
        f"{random.choice(_PEOPLE)} says {_device(random)} has been {random.choice(_STATES)} "
        f"since {random.choice(_DAYS)} and draws {random.randrange(10, 100)} watts."
    )


def _invoice_line(random: Random) -> str:
    return (
        f"On {random.choice(_DAYS)} the {random.choice(_TRADES)} {random.choice(_JOBS)} "
        f"{_device(random)} and charged {random.choice(_PEOPLE)} {random.randrange(10, 100)} euros."
    )


_MEAN_TOKENS: dict[Callable[[Random], str], float] = {_device_state: 17.9, _invoice_line: 16.7}
_FRAME_TOKENS = 35  # The chat template, the instruction and the question.


def _prose(sentence: Callable[[Random], str], tokens: int, random: Random) -> str:
    return " ".join(sentence(random) for _ in range(round(tokens / _MEAN_TOKENS[sentence])))


@dataclass(frozen=True)
class App:
    """An app sends the same long system prompt every time, and a short question after it."""

    seed: str

    def chat(self, turn: int) -> Chat:
        states = _prose(_device_state, APP_TOKENS - _FRAME_TOKENS, Random(self.seed))
        room, device = _ROOMS[turn % len(_ROOMS)], Random(turn).choice(_DEVICES)
        return _chat(
            f"{states}\nYou look after this house. Answer in one sentence.",
            f"Is the {room} {device} switched on, and who used it last?",
        )


def document(seed: str) -> Chat:
    invoice = _prose(_invoice_line, DOCUMENT_TOKENS - _FRAME_TOKENS, Random(seed))
    return _chat("You file the papers of a household.", f"{invoice}\nGive this invoice a title.")


# The rest is not generated: replies have to be long enough, and every round has to do equal work.

GREETING = _chat("You are a helpful assistant.", "Say good morning to the family.")

# On these SmolLM2 writes at length without looping, which would flatter a server that drafts.
_SUBJECTS = [
    "the history of bread",
    "solar power at home",
    "how a heat pump works",
    "family holidays",
]
ESSAYS = [
    _chat("You are a helpful assistant.", f"Write a long essay about {subject}.")
    for subject in _SUBJECTS
]

DEEP_ESSAY = [App("deep").chat(0)[0], ESSAYS[0][1]]

# Not generated: a small model loses its place among sentences that all look alike.
_PARAGRAPH = (
    "The boiler in the cellar was serviced on Monday, and the engineer found that the pressure "
    "valve had started to leak. He fitted a new one, flushed the radiators, and advised us to "
    "check the gauge once a month. If the needle drops below the green band, open the small tap "
    "under the tank until it rises again. The next visit is booked for early October, before the "
    "cold weather arrives. Please keep the receipt in the blue folder, because the warranty is "
    "only valid with yearly maintenance."
)
REWRITE = _chat(
    "You copy text exactly.", f"Repeat the following text word for word.\n\n{_PARAGRAPH}"
)

# As people speak: none has a word of the schema's choices, which a server could copy from it.
_COMMANDS = [
    "It is far too dark where I cook, do something at once.",
    "I am freezing out here by the car.",
    "Kill the music where we sleep, right now.",
    "Is the light by the front door still burning?",
    "The air at my desk is stuffy, so get it moving.",
    "Stop warming the corridor when you get a moment.",
    "Tell me whether the shade above the sink is down.",
    "Quick, the radiator next to the bed smells of smoke!",
    "Play something in the office, but ask me first.",
    "Nobody needs a breeze in the workshop any more.",
    "Let the sun in upstairs, we are getting up.",
    "How loud is the radio beside the stove?",
]


def commands(seed: str, count: int) -> list[Chat]:
    system = "You turn commands into JSON with the fields room, device, action, urgent and confirm."
    return [_chat(system, command) for command in Random(seed).sample(_COMMANDS, count)]


class Form(msgspec.Struct, forbid_unknown_fields=True):
    room: Literal["kitchen", "hall", "garage", "bedroom", "study"]
    device: Literal["lamp", "heater", "fan", "blind", "speaker"]
    action: Literal["switch_on", "switch_off", "report"]
    urgent: bool
    confirm: bool


FORM_SCHEMA = msgspec.json.schema(Form)["$defs"]["Form"]
