"""A Piper voice."""

import json
import logging
from pathlib import Path

import onnxruntime
from piper import PiperConfig, PiperVoice, SynthesisConfig

from appliance.engines.speech.onnx_session import PROVIDERS, session_options


class Voice:
    def __init__(self, path: Path, threads: int) -> None:
        logging.getLogger("piper").setLevel(logging.ERROR)  # Its warnings quote what is said.
        config = PiperConfig.from_dict(json.loads(Path(f"{path}.json").read_bytes()))
        session = onnxruntime.InferenceSession(path, session_options(threads), PROVIDERS)
        self.rate: int = config.sample_rate
        self._piper = PiperVoice(session, config)
        self.say("1", None, 1)  # The first words take longest, and show a file that is no voice.

    def say(self, sentence: str, speaker: str | None, speed: float) -> bytes:
        """As 16-bit samples."""
        config = self._piper.config
        manner = SynthesisConfig(
            speaker_id=config.speaker_id_map.get(speaker), length_scale=config.length_scale / speed
        )
        # Piper and espeak-ng take what stands in double brackets for phonemes.
        text = sentence.replace("[", " ").replace("]", " ")
        return b"".join(it.audio_int16_bytes for it in self._piper.synthesize(text, manner))
