"""One text on its way to sound, sentence by sentence."""

from appliance.engines import protocol
from appliance.engines.priority import JobRank, awaited
from appliance.engines.speech.encoding import Encoder
from appliance.engines.speech.sentences import Sentences
from appliance.engines.speech.voice import Voice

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
        self._sentences = Sentences()
        self._encoder = None if command.format == "raw" else Encoder(command.format, voice.rate)
        self._has_ended = False

    @property
    def has_work(self) -> bool:
        return self._has_ended or bool(self._sentences.ready)

    def feed(self, data: bytes, *, last: bool) -> None:
        self._has_ended = last
        self._sentences.add(data.decode(), last=last)
        self._update_rank()

    def step(self) -> list[protocol.EngineOutput]:
        command, ready = self._command, self._sentences.ready
        audio = self._voice.say(ready.popleft(), command.speaker, command.speed) if ready else b""
        # Also after the last, since a player may cut off the very end.
        audio += bytes(2 * int(_PAUSE_SECONDS * self._voice.rate / command.speed))
        is_last = self._has_ended and not ready
        if self._encoder:
            audio = self._encoder.encode(audio, last=is_last)
        self._update_rank()
        spoken = protocol.Spoken(command.job, audio, self._voice.rate)
        return [spoken, protocol.Finished(command.job, "stop")] if is_last else [spoken]

    def _update_rank(self) -> None:
        characters, priority = sum(map(len, self._sentences.ready)), self._command.priority
        self.rank.work = _WORK_PER_CHARACTER * (1 + characters)
        self.rank.priority = awaited(priority) if characters <= _ANSWER_CHARACTERS else priority
