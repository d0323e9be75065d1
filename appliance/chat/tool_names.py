"""A tool may have any name, but no form of call can spell them all. The model gets plain ones."""

import re
from typing import TypeVar

from msgspec.structs import replace

from appliance.core.request import Chat, Message, NamedTool, Tool, ToolCall

Named = TypeVar("Named", Tool, ToolCall, NamedTool)

_LONGEST = 128


def with_plain_names(chat: Chat) -> Chat:
    if not (plain := _plain_names(chat.tools)):
        return chat

    def renamed(named: Named) -> Named:
        return replace(named, name=plain.get(named.name, named.name))

    def told(message: Message) -> Message:
        name = plain.get(message.tool_name, message.tool_name)
        return replace(message, tool_calls=[renamed(c) for c in message.tool_calls], tool_name=name)

    choice = chat.tool_choice
    return replace(
        chat,
        messages=[*map(told, chat.messages)],
        tools=[renamed(tool) for tool in chat.tools],
        shown_tools=chat.shown_tools and [renamed(tool) for tool in chat.shown_tools],
        tool_choice=renamed(choice) if isinstance(choice, NamedTool) else choice,
    )


def under_own_name(call: ToolCall, tools: list[Tool]) -> ToolCall:
    own = {plain: name for name, plain in _plain_names(tools).items()}
    return replace(call, name=own.get(call.name, call.name))


def _plain_names(tools: list[Tool]) -> dict[str, str]:
    """For those that need one. It is never another tool's."""
    names = dict.fromkeys(tool.name for tool in tools)
    taken, plain = set(names), {}
    for name in names:
        if (stem := re.sub(r"[^\w.:/-]+", "_", name[:_LONGEST])) != name:
            numbered = (f"{stem}_{n}" if n > 1 else stem for n in range(1, len(taken) + 2))
            plain[name] = next(it for it in numbered if it not in taken)
            taken.add(plain[name])
    return plain
