"""A reply in the shape of the Responses API: output items, and the events that build them."""

import itertools
import time

from appliance.api.blocks import Block, BlockEncoder
from appliance.api.encoding import SSE_HEARTBEAT, Json, named_event
from appliance.api.errors import openai_error
from appliance.core.errors import ContextLengthError, RocklingError
from appliance.core.events import Event, Usage
from appliance.core.request import ToolCall


class ResponseEncoder(BlockEncoder):
    def __init__(self, request_id: str, echoed: Json, members: dict[str, Json]) -> None:
        """`members` has the name and namespace of each tool that is in one."""
        super().__init__()
        self._members = members
        self._request_id = request_id
        self._sequence = itertools.count()
        self._frame = {
            "id": f"resp_{request_id}",
            "object": "response",
            "created_at": int(time.time()),
            "store": False,
            **echoed,
        }

    def opening(self, usage: Usage) -> bytes:
        response = self._response("in_progress")
        return b"".join(self._event(name, response=response) for name in ("created", "in_progress"))

    def heartbeat(self) -> bytes:
        return SSE_HEARTBEAT

    def opened(self, block: Block) -> bytes:
        item = self._item(block) | {"status": "in_progress"}
        if block.call:
            return self._event("output_item.added", output_index=block.index, item=item)
        added = self._event(
            "output_item.added", output_index=block.index, item=item | {"content": []}
        )
        return added + self._within(block, "content_part.added", part=_part(block))

    def grown(self, block: Block, piece: str) -> bytes:
        return self._text_event(block, "delta", delta=piece)

    def closed(self, block: Block) -> bytes:
        if block.call:
            name = self._callee(block.call)["name"]
            done = self._text_event(block, "done", name=name, arguments=block.text)
        else:
            done = self._text_event(block, "done", text=block.text)
            done += self._within(block, "content_part.done", part=_part(block))
        item = self._item(block)
        return done + self._event("output_item.done", output_index=block.index, item=item)

    def closing(self, usage: Usage) -> bytes:
        return self._event(self._ending, response=self._response(self._ending, usage))

    def failure(self, error: RocklingError) -> bytes:
        # The reference gives the details flat; the official clients raise only on nested ones.
        details = {"code": error.code, "message": error.message, "param": error.param}
        notice = named_event(
            "error", sequence_number=next(self._sequence), **details, **openai_error(error)
        )
        # Codex shortens its conversation on that one code.
        code = error.code if isinstance(error, ContextLengthError) else "server_error"
        cause = {"code": code, "message": error.message}
        return notice + self._event("failed", response=self._response("failed") | {"error": cause})

    def whole(self, events: list[Event], usage: Usage) -> Json:
        self.slice(events)
        return self._response(self._ending, usage)

    @property
    def _ending(self) -> str:
        return "completed" if self.finish and self.finish.reason != "length" else "incomplete"

    def _response(self, status: str, usage: Usage | None = None) -> Json:
        cut_short = status == "incomplete"
        return {
            **self._frame,
            "status": status,
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if cut_short else None,
            "output": [self._item(block) for block in self.blocks],
            "usage": _usage(usage) if usage else None,
        }

    def _item(self, block: Block) -> Json:
        status = "completed" if block.complete else "incomplete"
        item: Json = {"id": self._item_id(block), "status": status}
        if call := block.call:
            called = {"call_id": call.id, **self._callee(call), "arguments": block.text}
            return {"type": "function_call", **item, **called}
        if block.reasoning:
            return {"type": "reasoning", **item, "summary": [], "content": [_part(block)]}
        return {"type": "message", **item, "role": "assistant", "content": [_part(block)]}

    def _callee(self, call: ToolCall) -> Json:
        return self._members.get(call.name, {"name": call.name})

    def _item_id(self, block: Block) -> str:
        prefix = "fc" if block.call else "rs" if block.reasoning else "msg"
        return f"{prefix}_{self._request_id}{block.index}"

    def _text_event(self, block: Block, stage: str, /, **fields: object) -> bytes:
        if block.call:
            return self._within(block, f"function_call_arguments.{stage}", **fields)
        if block.reasoning:
            return self._within(block, f"reasoning_text.{stage}", **fields)
        return self._within(block, f"output_text.{stage}", logprobs=[], **fields)

    def _within(self, block: Block, name: str, /, **fields: object) -> bytes:
        place: Json = {"item_id": self._item_id(block), "output_index": block.index}
        if not block.call:
            place["content_index"] = 0
        return self._event(name, **place, **fields)

    def _event(self, name: str, /, **fields: object) -> bytes:
        return named_event(f"response.{name}", sequence_number=next(self._sequence), **fields)


def _part(block: Block) -> Json:
    if block.reasoning:
        return {"type": "reasoning_text", "text": block.text}
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": []}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
