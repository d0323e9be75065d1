"""A reply as Ollama writes it: a line of JSON for each slice, and a last line with the counts."""

import time

from appliance.api.encoding import Json, token_logprob
from appliance.api.errors import ollama_error
from appliance.api.ollama.wire import NDJSON, line, moment, nanoseconds
from appliance.core.errors import RocklingError
from appliance.core.events import Event, Finish, Reasoning, Text, Token, ToolCallEvent, Usage
from appliance.serving.tracker import RequestStats


class LineEncoder:
    stream_type = NDJSON

    def __init__(self, model: str, stats: RequestStats, *, is_chat: bool) -> None:
        self._model = model
        self._stats = stats
        self._is_chat = is_chat
        self._reason = "stop"

    def opening(self, usage: Usage) -> bytes:
        return b""

    def heartbeat(self) -> bytes:
        return line(self._frame([]))

    def slice(self, events: list[Event]) -> bytes:
        self._note_finish(events)
        if all(isinstance(event, Finish) for event in events):
            return b""
        return line(self._frame(events))

    def closing(self, usage: Usage) -> bytes:
        return line(self.whole([], usage))

    def failure(self, error: RocklingError) -> bytes:
        return line(ollama_error(error))

    def whole(self, events: list[Event], usage: Usage) -> Json:
        self._note_finish(events)
        total = self._stats.age
        first_token = self._stats.first_token or total
        started = min(self._stats.started or 0, first_token)
        return self.last(self._reason, events) | {
            "total_duration": nanoseconds(total),
            "load_duration": nanoseconds(started),
            "prompt_eval_count": usage.prompt_tokens,
            "prompt_eval_duration": nanoseconds(first_token - started),
            "eval_count": usage.completion_tokens,
            "eval_duration": nanoseconds(total - first_token),
        }

    def last(self, reason: str, events: list[Event]) -> Json:
        return self._frame(events) | {"done": True, "done_reason": reason}

    def _note_finish(self, events: list[Event]) -> None:
        # A reply that ends in tool calls has simply stopped, to Ollama's clients.
        if any(isinstance(event, Finish) and event.reason == "length" for event in events):
            self._reason = "length"

    def _frame(self, events: list[Event]) -> Json:
        texts = [event for event in events if isinstance(event, Text)]
        extras = _filled(
            thinking="".join(event.text for event in events if isinstance(event, Reasoning)),
            tool_calls=[_tool_call(event) for event in events if isinstance(event, ToolCallEvent)],
        )
        said = "".join(text.text for text in texts)
        content: Json = {"response": said, **extras}
        if self._is_chat:
            content = {"message": {"role": "assistant", "content": said, **extras}}
        return {
            "model": self._model,
            "created_at": moment(time.time()),
            **content,
            **_filled(logprobs=[_logprobs(token) for text in texts for token in text.tokens]),
            "done": False,
        }


def _filled(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}


def _tool_call(event: ToolCallEvent) -> Json:
    function = {"index": event.index, "name": event.call.name, "arguments": event.call.arguments}
    return {"id": event.call.id, "function": function}


def _logprobs(token: Token) -> Json:
    alternatives = [token_logprob(*alternative) for alternative in token.alternatives]
    return token_logprob(token.piece, token.logprob) | _filled(top_logprobs=alternatives)
