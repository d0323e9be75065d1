"""Spoken commands with their texts, and how many words a transcript gets wrong."""

import re
import wave
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bench.errors import BenchError

COMMANDS = (
    "Turn on the Standing Light",
    "Is the Garage Door open",
    "Set a timer for 5 minutes",
    "What is the Outdoor Humidity",
    "Add apples to my Shopping List",
    "Turn off the lights in the Office",
)

_NUMBERS = {"three": "3", "five": "5", "ten": "10", "thirty": "30", "fifty": "50"}
# Speech has this share of its greatest level for several frames on end, unlike a room's
# noise or a click. An end that is put too late gives a head start to a server that listens ahead.
_LOUD, _FRAME_SECONDS, _FRAMES_ON_END = 0.1, 0.02, 5


class Clip(NamedTuple):
    text: str
    rate: int
    samples: bytes

    def until(self, seconds_after_speech: float) -> bytes:
        """Its own quiet end, and then silence."""
        frame = int(_FRAME_SECONDS * self.rate)
        levels = sliding_window_view(np.frombuffer(self.samples, "<i2"), frame)[::frame].std(axis=1)
        held = sliding_window_view(levels, _FRAMES_ON_END).min(axis=1)
        end = frame * (np.flatnonzero(held >= _LOUD * levels.max())[-1] + _FRAMES_ON_END)
        size = 2 * int(end + seconds_after_speech * self.rate)
        return self.samples[:size].ljust(size, b"\0")


def clips_in(folder: Path) -> list[Clip]:
    """Each is named by what it says. One whose name has `noise` says nothing."""
    clips = []
    for path in sorted(folder.glob("*.wav")):
        with wave.open(str(path)) as file:
            if (file.getnchannels(), file.getsampwidth()) != (1, 2):
                raise BenchError(f"{path} is not 16-bit mono")
            text = "" if "noise" in path.stem else path.stem
            clips.append(Clip(text, file.getframerate(), file.readframes(file.getnframes())))
    if not clips:
        raise BenchError(f"{folder} has no .wav files")
    return clips


def names_in(clips: list[Clip]) -> list[str]:
    """The words that are written with capitals, after a command's first."""
    found = (re.findall(r"(?<= )[A-Z]\w*(?: [A-Z]\w*)*", clip.text) for clip in clips)
    return sorted({name for names in found for name in names})


def words_of(text: str) -> list[str]:
    words = re.findall(r"[\w']+", text.lower().replace("%", " percent"))
    return [_NUMBERS.get(word, word) for word in words]


def word_errors(said: str, heard: str) -> int:
    """The fewest words to add, drop or change."""
    wanted = words_of(said)
    row = list(range(len(wanted) + 1))
    for word in words_of(heard):
        above, row = row, [row[0] + 1]
        for place, other in enumerate(wanted):
            row.append(min(above[place + 1] + 1, row[place] + 1, above[place] + (word != other)))
    return row[-1]
