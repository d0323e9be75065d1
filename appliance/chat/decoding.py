"""One choice's tokens to text: whole characters, stop strings, then rewriting."""

import codecs
from collections import deque

from appliance.chat.rewriting import Rewriter
from appliance.chat.stops import StopStrings
from appliance.events import Text, Token
from appliance.settings.model import Replying


class Decoder:
    def __init__(self, choice: int, settings: Replying, *, skip_special_tokens: bool) -> None:
        self._choice = choice
        self._skip_special_tokens = skip_special_tokens
        self._characters = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._stops = StopStrings(settings.stop)
        self._rewriter = Rewriter(settings)
        # Scored tokens wait, each with its offset, until their text is clear of any stop string.
        self._scored: deque[tuple[int, Token]] = deque()
        self._decoded = self._released = 0

    @property
    def stopped(self) -> bool:
        return self._stops.found

    def feed(self, token: Token) -> Text:
        if token.logprob is not None:
            self._scored.append((self._decoded, token))
        skipped = token.control and self._skip_special_tokens
        if skipped and token.piece.decode(errors="replace") not in self._stops:
            return Text(self._choice, "")
        text = self._characters.decode(token.piece)
        self._decoded += len(text)
        return self._release(self._stops.feed(text), last=False)

    def finish(self) -> Text:
        """Whatever was held back. Half a character, cut off by the token limit, is dropped."""
        if not self.stopped:
            self._released = self._decoded + 1
        return self._release(self._stops.flush(), last=True)

    def _release(self, text: str, *, last: bool) -> Text:
        self._released += len(text)
        tokens = []
        while self._scored and self._scored[0][0] < self._released:
            tokens.append(self._scored.popleft()[1])
        return Text(self._choice, self._rewriter.feed(text, last=last), tokens)
