"""Seeded damage to bytes, text and JSON, and the loop that feeds it to a parser."""

import copy
import json
import os
import random
import signal
import traceback

import pytest

from appliance.core.errors import RocklingError

SEED = int(os.environ.get("SEED", "0"))

_CPU_SECONDS_UNTIL_A_HANG = 10
_NUMBERS = [0, 1, 2, 3, 7, 9, 255, 2**16, 2**24 - 1, 2**31, 2**32 - 1, 2**40, 2**63, 2**64 - 1]
_VALUES = [
    *_NUMBERS,
    *(None, True, False, -1, 0.5, 1e39, 1e308, -1e308, 10**30, float("nan")),
    *("", " ", "\0", "x" * 300, "é🙂", "\ud800", "{{", "(", "1"),
    *([], [[]], [None], [1, 2], ["a"], [{}], {}, {"": {}}, {"type": "x"}, {"content": 1}),
]


class HangError(BaseException):
    """Not an `Exception`, which the parser might catch."""


def survives(attempt, rounds):
    """`attempt(chance)` may refuse its input, but not crash or hang. Reports each fault once."""

    def hang(*_):
        raise HangError

    faults, accepted = {}, 0
    signal.signal(signal.SIGPROF, hang)
    for number in range(rounds):
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS_UNTIL_A_HANG)
        try:
            attempt(random.Random(f"{SEED}/{number}"))
            accepted += 1
        except RocklingError as error:
            error.message.encode()  # It has to reach the user.
        except (Exception, HangError) as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if "/appliance/" in frame.filename] or frames
            story = "".join([*traceback.format_list(ours[-3:]), repr(error)[:1000]])
            faults.setdefault(
                (type(error), ours[-1][:2], str(error)[:30]), f"Round {number}:\n{story}"
            )
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    if faults:
        pytest.fail("\n\n".join(list(faults.values())[:20]), pytrace=False)
    assert accepted, "Every input was refused, so the parser's depths went untried."


def garbled(chance, data, reach=None):
    """`reach` keeps the damage to the start of the file, where its structure is."""
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(min(len(data), reach or len(data)) + 1)
        match chance.randrange(12):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + chance.randint(1, 16)]
            case 2:
                data[at:at] = chance.randbytes(chance.randint(1, 16))
            case 3 | 4 | 5:
                width = chance.choice((4, 8))
                data[at : at + width] = chance.choice(_NUMBERS).to_bytes(8, "little")[:width]
            case _:
                data[at : at + 1] = [sum(data[at : at + 1]) ^ 1 << chance.randrange(8)]
    return bytes(data)


def any_value(chance, like=None):
    """Often of the same type as `like`, since a wrong type does not get far."""
    alike = [value for value in _VALUES if type(value) is type(like)]
    return copy.deepcopy(chance.choice(alike if alike and chance.random() < 0.6 else _VALUES))


def reshaped(chance, document):
    """Still JSON, but with members dropped or swapped for odd values."""
    root = [copy.deepcopy(document)]
    for _ in range(chance.randint(1, 2)):
        parent, key = root, 0
        while parent[key] and isinstance(parent[key], dict | list) and chance.random() < 0.9:
            parent = parent[key]
            key = chance.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if parent is not root and chance.random() < 0.15:
            del parent[key]
        else:
            parent[key] = any_value(chance, parent[key])
    return root[0]


def spoiled_json(chance, data):
    if chance.random() < 0.2:
        return garbled(chance, data)
    return json.dumps(reshaped(chance, json.loads(data))).encode()


def spliced(chance, text, fragments):
    for _ in range(chance.randint(0, 4)):
        at = chance.randrange(len(text) + 1)
        addition = chance.choice(fragments) * chance.choice((0, 1, 1, 1, 1, 2, 1200))
        text = text[:at] + addition + text[at + chance.choice((0, 0, 1, 5)) :]
    return text
