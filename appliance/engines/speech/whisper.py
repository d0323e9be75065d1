"""Whisper on CTranslate2."""

import bisect
import itertools
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import ctranslate2
from msgspec.structs import replace

from appliance.core.audio import Hints, Segment, Word
from appliance.engines.speech.decoding import RATE
from appliance.engines.speech.listening import Recognised
from appliance.engines.speech.spectrogram import HOP, log_mel
from appliance.engines.speech.windows import Window
from appliance.engines.vocabulary import HfVocabulary

# It was trained on 30 s. A shorter window is faster, but mishears far more of a short command.
_FRAMES = 3000
_TIMESTAMP_SECONDS = 0.02
_MOST_TOKENS, _MOST_PROMPT_TOKENS = 448, 200
# Scripts that take several tokens for a letter stay below this.
_TOKENS_PER_SECOND = 20
# Text that compresses this well has got stuck in a loop, by the rule of OpenAI's own decoder.
_REPETITIVE = 2.4
_WITHOUT_SPACES = ("zh", "yue", "ja", "th", "lo", "my")


class _Reading(NamedTuple):
    encoded: Any
    language: str
    tokens: list[int]
    # With the figures that hold for all of it.
    whole: Segment
    is_sound: bool


class Whisper:
    def __init__(self, path: Path, threads: int) -> None:
        self._model = ctranslate2.models.Whisper(
            str(path.parent), compute_type="int8", intra_threads=threads
        )
        self._vocabulary = HfVocabulary(path.with_name("tokenizer.json"))
        self._end_of_text = self._token("endoftext")
        self._first_timestamp = self._token("notimestamps") + 1

    def recognise(self, window: Window, hints: Hints) -> Recognised:
        reading = self._read(window, hints)
        segments = list(self._segments(reading, window))
        if hints.timestamps == "word":
            segments = self._with_words(segments, reading, window, hints)
        # Two timestamps at the end say that more speech follows, from the second one on.
        ends = [token - self._first_timestamp for token in reading.tokens[-2:]]
        done = ends[-1] * _TIMESTAMP_SECONDS if len(ends) == 2 and min(ends) >= 0 else 0
        if 1 <= done <= window.seconds - 1:
            rest = Window(window.start + done, window.samples[int(done * RATE) :])
            segments += self.recognise(rest, replace(hints, language=reading.language)).segments
        return Recognised(reading.language, segments)

    def _read(self, window: Window, hints: Hints) -> _Reading:
        features = log_mel(window.samples, self._model.n_mels, _FRAMES)
        encoded = self._model.encode(ctranslate2.StorageView.from_array(features[None]))
        reading = self._decode(encoded, window, hints)
        if reading.is_sound:
            return reading
        unprompted = replace(hints, language=reading.language, prompt="", names=())
        return self._decode(encoded, window, unprompted, no_repeat_ngram_size=4)

    def _decode(self, encoded: Any, window: Window, hints: Hints, **options: int) -> _Reading:
        language = hints.language or self._language_of(encoded)
        prompt = [*self._context(hints), *self._opening(language, hints)]
        if hints.timestamps == "none":
            prompt.append(self._token("notimestamps"))
        most = min(int(_TOKENS_PER_SECOND * (1 + window.seconds)), _MOST_TOKENS // 2)
        [result] = self._model.generate(
            encoded,
            [prompt],
            beam_size=1,
            # It writes half of this at most, and no more than the prompt leaves.
            max_length=max(2 * most, len(prompt) + most),
            return_scores=True,
            return_no_speech_prob=True,
            sampling_topk=0 if hints.temperature else 1,
            sampling_temperature=hints.temperature or 1,
            **options,
        )
        [tokens], [score] = result.sequences_ids, result.scores
        text = self._text(tokens).encode()
        whole = Segment(
            text="",
            start=window.start,
            end=window.start + window.seconds,
            avg_logprob=score if tokens else 0,
            compression_ratio=len(text) / len(zlib.compress(text)),
            no_speech_prob=result.no_speech_prob,
        )
        is_sound = len(tokens) < most and whole.compression_ratio < _REPETITIVE
        return _Reading(encoded, language, tokens, whole, is_sound)

    def _language_of(self, encoded: Any) -> str:
        if not self._model.is_multilingual:
            return "en"
        [[(likeliest, _), *_]] = self._model.detect_language(encoded)
        return str(likeliest).strip("<|>")

    def _context(self, hints: Hints) -> list[int]:
        """What it takes to have been said before: a prompt's end, or the first names."""
        if hints.prompt.strip():
            tokens = self._vocabulary.encode_plain(f" {hints.prompt.strip()}")
            tokens = tokens[-_MOST_PROMPT_TOKENS:]
        elif hints.names:
            names = f" {', '.join(hints.names)}."
            tokens = self._vocabulary.encode_plain(names, most=_MOST_PROMPT_TOKENS)
        else:
            return []
        return [self._token("startofprev"), *(it for it in tokens if it < self._end_of_text)]

    def _opening(self, language: str, hints: Hints) -> list[int]:
        task = "translate" if hints.translate else "transcribe"
        names = [language, task] if self._model.is_multilingual else []
        return [self._token(name) for name in ("startoftranscript", *names)]

    def _segments(self, reading: _Reading, window: Window) -> Iterator[Segment]:
        start, tokens = window.start, list[int]()
        for token in [*reading.tokens, self._first_timestamp + _FRAMES]:
            if token < self._end_of_text:
                tokens.append(token)
            elif token >= self._first_timestamp:
                offset = (token - self._first_timestamp) * _TIMESTAMP_SECONDS
                end = window.start + min(offset, window.seconds)
                if (text := self._text(tokens)).strip():
                    yield replace(reading.whole, text=text, start=start, end=end, tokens=tokens)
                start, tokens = end, []

    def _with_words(
        self, segments: list[Segment], reading: _Reading, window: Window, hints: Hints
    ) -> list[Segment]:
        if not (tokens := [token for segment in segments for token in segment.tokens]):
            return segments
        opening, frames = self._opening(reading.language, hints), len(window.samples) // HOP
        [result] = self._model.align(reading.encoded, opening, [tokens], frames)
        path = result.alignments  # Pairs of a token's place and a moment, both rising.

        def time_of(place: int) -> float:
            step = min(bisect.bisect_left(path, (place, 0)), len(path) - 1)
            return float(window.start + path[step][1] * _TIMESTAMP_SECONDS)

        is_spaced = hints.translate or reading.language not in _WITHOUT_SPACES
        timed, first = [], 0
        for segment in segments:
            words = [
                Word(text, time_of(first + start), time_of(first + end))
                for start, end in itertools.pairwise(self._word_borders(segment.tokens, is_spaced))
                if (text := self._text(segment.tokens[start:end]).strip())
            ]
            timed.append(replace(segment, words=words))
            first += len(segment.tokens)
        return timed

    def _word_borders(self, tokens: list[int], is_spaced: bool) -> list[int]:
        def begins_word(piece: bytes) -> bool:
            return piece.startswith(b" ") if is_spaced else piece[0] & 0xC0 != 0x80

        pieces = enumerate(map(self._vocabulary.piece, tokens))
        return [0, *(place for place, it in pieces if place and begins_word(it)), len(tokens)]

    def _text(self, tokens: list[int]) -> str:
        return self._vocabulary.decode([token for token in tokens if token < self._end_of_text])

    def _token(self, name: str) -> int:
        if (token := self._vocabulary.find(f"<|{name}|>")) is None:
            raise ValueError(f"its tokenizer lacks <|{name}|>")
        return token
