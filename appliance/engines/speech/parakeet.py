"""Parakeet TDT on onnx-asr. It decodes greedily, and takes neither a prompt nor a language."""

from pathlib import Path
from statistics import fmean

import onnx_asr

from appliance.core.audio import Hints, Segment, Word
from appliance.engines.speech.listening import Recognised
from appliance.engines.speech.onnx_session import PROVIDERS, session_options
from appliance.engines.speech.windows import Window

_FRAME_SECONDS = 0.08


class Parakeet:
    def __init__(self, path: Path, threads: int) -> None:
        self._model = onnx_asr.load_model(
            "nemo-conformer-tdt",
            path.parent,
            quantization=path.stem.partition(".")[2] or None,
            sess_options=session_options(threads),
            providers=PROVIDERS,
        ).with_timestamps()

    def recognise(self, window: Window, hints: Hints) -> Recognised:
        result = self._model.recognize(window.samples)
        sentences: list[list[Word]] = []
        for word in _words(result.tokens, [window.start + it for it in result.timestamps]):
            if not sentences or sentences[-1][-1].word.endswith((".", "?", "!")):
                sentences.append([])
            sentences[-1].append(word)
        segments = [
            Segment(
                text="".join(f" {word.word}" for word in words),
                start=words[0].start,
                end=words[-1].end,
                words=words,
                avg_logprob=fmean(result.logprobs),
            )
            for words in sentences
        ]
        return Recognised(hints.language, segments)


def _words(pieces: list[str], starts: list[float]) -> list[Word]:
    words: list[Word] = []
    for piece, start in zip(pieces, starts, strict=True):
        begun = words.pop() if words and not piece.startswith(" ") else Word("", start, start)
        words.append(Word(begun.word + piece.strip(), begun.start, start + _FRAME_SECONDS))
    return [word for word in words if word.word]
