"""One choice's tokens to events: whole characters, then thoughts, calls and the answer."""

import codecs
from collections import deque

from msgspec.structs import replace

from appliance.chat.families import FAMILIES
from appliance.chat.parser.rewriting import Rewriter
from appliance.chat.parser.splitting import JsonFilter, ReasoningParser, StopStrings, ToolCallParser
from appliance.chat.reply_format import ReplyFormat
from appliance.core.events import Event, Finish, FinishReason, Reasoning, Text, Token, ToolCallEvent
from appliance.engines.protocol import RemoteDelta
from appliance.settings.model import Replying


class Decoder:
    """Stop strings and rewriting act on an answer in prose, never on thoughts, calls or JSON."""

    def __init__(
        self,
        choice: int,
        settings: Replying,
        reply_format: ReplyFormat,
        *,
        skip_special_tokens: bool,
    ) -> None:
        self._choice = choice
        self._reply_format = reply_format
        self._skip_special_tokens = skip_special_tokens
        self._characters = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._reasoning = ReasoningParser(reply_format)
        self._calls = ToolCallParser(reply_format)
        self._json = JsonFilter()
        self._stops = StopStrings((*settings.stop, *reply_format.ends))
        trims = settings.trim_whitespace or reply_format.padded
        begun = reply_format.continues and not reply_format.thinking
        self._rewriter = Rewriter(replace(settings, trim_whitespace=trims), begun=begun)
        self._stop_token: str | None = None
        # Scored tokens wait, each with its offset, until their text is clear of any stop string.
        self._scored: deque[tuple[int, Token]] = deque()
        self._decoded = self._released = 0
        # Once finished: why a call that the model meant to make is lost, as a clause.
        self.fault: str | None = None

    @property
    def thinking(self) -> bool:
        return self._reasoning.inside

    @property
    def stopped(self) -> bool:
        return bool(self._stop_token or self._stops.found or self._json.overrun)

    def feed(self, token: Token) -> list[Event]:
        if token.control:
            mark = token.piece.decode(errors="replace")
            awaited = self._is_awaited(mark)
            if mark in self._stops and not awaited:
                self._stop_token = mark
                return []
            if self._skip_special_tokens and not awaited:
                return self._advance("", token)
        return self._advance(self._characters.decode(token.piece), token)

    def adopt(self, delta: RemoteDelta) -> list[Event]:
        """What a server has taken apart and stopped needs only rewriting."""
        text = delta.text if self._reply_format.json else self._rewriter.feed(delta.text)
        events: list[Event] = [Reasoning(self._choice, delta.reasoning)] if delta.reasoning else []
        if text or delta.tokens:
            events.append(Text(self._choice, text, delta.tokens))
        events += [ToolCallEvent(self._choice, at, call) for at, call in enumerate(delta.calls)]
        return events

    def finish(self, reason: FinishReason) -> list[Event]:
        """Whatever was held back. Half a character, cut off by the token limit, is dropped."""
        events = self._advance("", None, ending=reason)
        calls, fault = ([], None) if self._stops.found else self._calls.parsed()
        # Where no tool may be called, an answer is whole without the call that follows it.
        if reason == "stop" and (self._reply_format.tools or not self._released):
            self.fault = fault
        events += [ToolCallEvent(self._choice, index, call) for index, call in enumerate(calls)]
        if calls and reason == "stop":
            return [*events, Finish(self._choice, "tool_calls")]
        stop = self._stops.found or self._stop_token
        if stop:  # It may have been among what was held back.
            reason = "stop"
        stop_string = None if stop in self._reply_format.ends else stop
        return [*events, Finish(self._choice, reason, stop_string)]

    def _is_awaited(self, mark: str) -> bool:
        """Whether a control token is markup that has a meaning at this point."""
        if self._reasoning.awaits(mark):
            return True
        if self._reply_format.family is None or self._reasoning.inside:
            return False
        call_marks = FAMILIES[self._reply_format.family].marks
        return mark in (call_marks if self._calls.begun else call_marks[:1])

    def _advance(
        self, piece: str, token: Token | None, ending: FinishReason | None = None
    ) -> list[Event]:
        last, offset = ending is not None, self._decoded + self._reasoning.undecided_length
        reasoning, rest = self._reasoning.feed(piece, last=last)
        answer = self._calls.feed(rest, last=last, cut_off=ending == "length")
        if token and token.logprob is not None and (answer or not self._calls.begun):
            self._scored.append((offset, token))
        self._decoded += len(rest)
        if self._reasoning.happened and not self._decoded:
            self._scored.clear()
        text = self._release(answer, last)
        events: list[Event] = [Reasoning(self._choice, reasoning)] if reasoning else []
        return [*events, text] if text.text or text.tokens else events

    def _release(self, answer: str, last: bool) -> Text:
        if self._reply_format.json:
            text, self._released = self._json.feed(answer), self._released + len(answer)
        else:
            clear = "" if self._stops.found else self._stops.feed(answer)
            clear += self._stops.flush() if last else ""
            self._released += len(clear)
            text = self._rewriter.feed(clear, last=last)
        if last and not (self._stops.found or self._calls.begun):
            self._released = self._decoded + 1
        tokens = []
        while self._scored and self._scored[0][0] < self._released:
            tokens.append(self._scored.popleft()[1])
        return Text(self._choice, text, tokens)
