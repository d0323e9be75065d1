"""The one request in OpenAI's words. Defaults are left out, since servers' extras differ."""

import base64
import re

import msgspec

from appliance.core.request import Chat, Image, Message, NamedTool, Request, ToolCall

Json = dict[str, object]

_SUBTYPES = {b"\x89PNG": "png", b"GIF8": "gif", b"RIFF": "webp", b"BM": "bmp"}
# Not every server takes these: Ollama refuses an effort for a model that cannot think, older
# builds of vLLM know no "none", and OpenAI refuses any field that it does not know.
_EXTRAS = {
    "reasoning_effort": "effort|reasoning|think",
    **dict.fromkeys(("continue_final_message", "add_generation_prompt"), "continue_f|add_gen"),
}


def route_and_body(request: Request) -> tuple[str, Json]:
    [prompt] = request.prompts
    body: Json = {
        "model": request.model,
        "stream": True,
        "stream_options": {"include_usage": True},
        **request.sampling,
        "repetition_penalty": request.sampling.get("repeat_penalty"),  # vLLM's name.
        "max_tokens": request.max_tokens,
        "stop": request.stop or None,
        "logit_bias": request.logit_bias or None,
        "ignore_eos": request.ignore_eos or None,
        "skip_special_tokens": None if request.skip_special_tokens else False,
        "response_format": None if request.schema is None else _format(request.schema),
    }
    if not isinstance(prompt, Chat):
        body |= {"prompt": prompt, "echo": request.echo or None, "logprobs": request.logprobs}
        return "completions", _given(body)
    if request.logprobs is not None:
        body |= {"logprobs": True, "top_logprobs": request.logprobs}
    return "chat/completions", _given(body | _chat(prompt))


def without_refused(body: Json, complaint: str) -> Json:
    """`body` without the extras that a server's complaint seems to be about."""
    refused = [name for name, sign in _EXTRAS.items() if re.search(sign, complaint, re.IGNORECASE)]
    return {name: value for name, value in body.items() if name not in refused}


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _format(schema: Json) -> Json:
    if schema == {"type": "object"}:
        return {"type": "json_object"}
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


def _chat(chat: Chat) -> Json:
    body: Json = {
        "messages": [_message(message) for message in chat.messages],
        "chat_template_kwargs": _given({**chat.template_arguments, "enable_thinking": chat.think})
        or None,
    }
    if chat.think is not None:  # All that Ollama reads.
        body["reasoning_effort"] = (chat.effort or "medium") if chat.think else "none"
    if chat.last_reply:
        body["continue_final_message"] = bool(chat.continues)
        body["add_generation_prompt"] = not chat.continues
    if chat.tools:
        choice = chat.tool_choice
        body["tools"] = [_function(tool) for tool in chat.tools]
        body["tool_choice"] = _function(choice) if isinstance(choice, NamedTool) else choice
        body["parallel_tool_calls"] = None if chat.parallel_calls else False
    return body


def _function(fields: object) -> Json:
    return {"type": "function", "function": fields}


def _message(message: Message) -> Json:
    return _given(
        {
            "role": message.role,
            "content": _parts(message) if message.images else message.content,
            "reasoning_content": message.reasoning or None,
            "reasoning": message.reasoning or None,  # Ollama's name.
            "tool_calls": [_call(call) for call in message.tool_calls] or None,
            "tool_call_id": message.call_id or None,
        }
    )


def _call(call: ToolCall) -> Json:
    arguments = msgspec.json.encode(call.arguments).decode()
    return {"id": call.id, **_function({"name": call.name, "arguments": arguments})}


def _parts(message: Message) -> list[Json]:
    parts: list[Json] = []
    start = 0
    for image in [*sorted(message.images, key=lambda image: image.offset), None]:
        end = image.offset if image else len(message.content)
        text = message.content[start:end]
        if text := text.removeprefix("\n") if start else text:  # It only joined two parts.
            parts.append({"type": "text", "text": text})
        if image:
            parts.append({"type": "image_url", "image_url": {"url": _data_url(image)}})
        start = end
    return parts


def _data_url(image: Image) -> str:
    subtype = next(
        (name for mark, name in _SUBTYPES.items() if image.data.startswith(mark)), "jpeg"
    )
    return f"data:image/{subtype};base64,{base64.b64encode(image.data).decode()}"
