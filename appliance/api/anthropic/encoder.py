"""A reply in the shape of Anthropic's message, and the events that build one."""

from appliance.api.blocks import Block, BlockEncoder
from appliance.api.encoding import Json, named_event
from appliance.api.errors import anthropic_error
from appliance.core.errors import RocklingError
from appliance.core.events import Event, Usage
from appliance.core.request import Request

_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}


class MessageEncoder(BlockEncoder):
    def __init__(self, request_id: str, request: Request) -> None:
        super().__init__()
        # The model's own stop strings end a turn; only the caller's are reported.
        self._stop_sequences = request.stop
        self._frame = {
            "id": f"msg_{request_id}",
            "type": "message",
            "role": "assistant",
            "model": request.model,
        }

    def opening(self, usage: Usage) -> bytes:
        return named_event("message_start", message=self._message(usage))

    def heartbeat(self) -> bytes:
        return named_event("ping")

    def opened(self, block: Block) -> bytes:
        empty = _content(block) | ({"input": {}} if block.call else {})
        return named_event("content_block_start", index=block.index, content_block=empty)

    def grown(self, block: Block, piece: str) -> bytes:
        if block.call:
            delta = {"type": "input_json_delta", "partial_json": piece}
        elif block.reasoning:
            delta = {"type": "thinking_delta", "thinking": piece}
        else:
            delta = {"type": "text_delta", "text": piece}
        return named_event("content_block_delta", index=block.index, delta=delta)

    def closed(self, block: Block) -> bytes:
        return named_event("content_block_stop", index=block.index)

    def closing(self, usage: Usage) -> bytes:
        # All counts again: at the start it was not yet known how much the cache held.
        ending = named_event("message_delta", delta=self._stop(), usage=_usage(usage))
        return ending + named_event("message_stop")

    def failure(self, error: RocklingError) -> bytes:
        return named_event("error", **anthropic_error(error))

    def whole(self, events: list[Event], usage: Usage) -> Json:
        self.slice(events)
        return self._message(usage)

    def _message(self, usage: Usage) -> Json:
        content = [_content(block) for block in self.blocks]
        return {**self._frame, "content": content, **self._stop(), "usage": _usage(usage)}

    def _stop(self) -> Json:
        finish = self.finish
        if finish and finish.reason == "stop" and finish.stop_string in self._stop_sequences:
            return {"stop_reason": "stop_sequence", "stop_sequence": finish.stop_string}
        return {"stop_reason": finish and _STOP_REASONS[finish.reason], "stop_sequence": None}


def _content(block: Block) -> Json:
    if call := block.call:
        return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
    if block.reasoning:
        return {"type": "thinking", "thinking": block.text, "signature": ""}
    return {"type": "text", "text": block.text}


def _usage(usage: Usage) -> Json:
    """Here the three input counts add up to the prompt."""
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
    }
