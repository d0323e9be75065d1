"""One text on its way to sound, sentence by sentence."""

from collections import deque

from appliance.engines import protocol
from appliance.engines.priority import JobRank, awaited
from appliance.engines.speech.encoding import Encoder
from appliance.engines.speech.voice import Phonemes, Voice

# As much work as reading this many tokens with a model of a voice's size.
_WORK_PER_CHARACTER = 50
# A longer text is not an answer that somebody waits for, and ranks as any other work does.
_ANSWER_CHARACTERS = 1000
_PAUSE_SECONDS = 0.15


class SpeakingJob:
    def __init__(self, voice: Voice, command: protocol.Speak) -> None:
        self.rank = JobRank(command.priority, 0)
        self._voice = voice
        self._command = command
        self._sentences: deque[str] = deque()
        # What is left of the sentence that is being said.
        self._phrases: deque[Phonemes] = deque()
        self._encoder = None if command.format == "raw" else Encoder(command.format, voice.rate)
        self._has_ended = False

    @property
    def has_work(self) -> bool:
        return self._has_ended or bool(self._sentences or self._phrases)

    def feed(self, data: bytes, *, last: bool) -> None:
        self._has_ended = last
        self._sentences += data.decode().splitlines()
        self._update_rank()

    def step(self) -> list[protocol.EngineOutput]:
        command, voice, phrases = self._command, self._voice, self._phrases
        if self._sentences and not phrases:
            phrases += voice.phrases(self._sentences.popleft(), command.speed)
        audio = voice.say(phrases.popleft(), command.speaker, command.speed) if phrases else b""
        if not phrases:  # Also after the last sentence, since a player may cut off the very end.
            audio += bytes(2 * int(_PAUSE_SECONDS * voice.rate / command.speed))
        is_last = self._has_ended and not (self._sentences or phrases)
        if self._encoder:
            audio = self._encoder.encode(audio, last=is_last)
        self._update_rank()
        spoken = protocol.Spoken(command.job, audio, voice.rate)
        return [spoken, protocol.Finished(command.job, "stop")] if is_last else [spoken]

    def _update_rank(self) -> None:
        characters = sum(map(len, self._sentences)) + sum(map(len, self._phrases))
        priority = self._command.priority
        self.rank.work = _WORK_PER_CHARACTER * (1 + characters)
        self.rank.priority = awaited(priority) if characters <= _ANSWER_CHARACTERS else priority
