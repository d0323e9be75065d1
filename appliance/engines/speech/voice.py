"""A Piper voice."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from piper import PiperConfig, PiperVoice, SynthesisConfig

from appliance.engines.speech.onnx_session import PROVIDERS, session_options

Phonemes = list[str]

# About 8 s, each of which takes 20 MB to make. One digit or foreign letter can be a dozen of them.
_MOST_PHONEMES = 160


class Voice:
    def __init__(self, path: Path, threads: int) -> None:
        logging.getLogger("piper").setLevel(logging.ERROR)  # Its warnings quote what is said.
        config = PiperConfig.from_dict(json.loads(Path(f"{path}.json").read_bytes()))
        session = onnxruntime.InferenceSession(path, session_options(threads), PROVIDERS)
        self.rate: int = config.sample_rate
        self._piper = PiperVoice(session, config)
        for phrase in self.phrases("1", 1):
            self.say(phrase, None, 1)  # The first takes longest, and shows a file that is no voice.

    def phrases(self, sentence: str, speed: float) -> Iterator[Phonemes]:
        """Each is short enough to be said in one go."""
        most = int(_MOST_PHONEMES * min(speed / self._piper.config.length_scale, 1))
        # Piper and espeak-ng take what stands in double brackets for phonemes.
        for phonemes in self._piper.phonemize(sentence.replace("[", " ").replace("]", " ")):
            rest = phonemes
            while rest:
                end = _breath(rest, most)
                yield rest[:end]
                rest = rest[end:]

    def say(self, phrase: Phonemes, speaker: str | None, speed: float) -> bytes:
        """As 16-bit samples, at full volume."""
        piper, config = self._piper, self._piper.config
        manner = SynthesisConfig(
            speaker_id=config.speaker_id_map.get(speaker), length_scale=config.length_scale / speed
        )
        sound = piper.phoneme_ids_to_audio(piper.phonemes_to_ids(phrase), manner)
        return bytes((sound * (32767 / max(np.abs(sound).max(), 1e-4))).astype("<i2"))


def _breath(phonemes: Phonemes, most: int) -> int:
    """After the last clause that fits, or else the last word. It leaves no mere scrap."""
    if len(phonemes) <= most:
        return len(phonemes)
    ends = range(min(most, len(phonemes) - most // 8), most // 4, -1)
    words = [end for end in ends if phonemes[end - 1] == " "]
    clauses = [end for end in words if phonemes[end - 2] in ",;:"]
    return (clauses or words or ends)[0]
