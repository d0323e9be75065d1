"""Reshaping a conversation into one that a template can show, and that fits the context."""

import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from msgspec.structs import replace

from appliance.chat.families.family import Family
from appliance.chat.schemas import Schema
from appliance.core.request import Chat, Message

# Stands for a turn that a strict template demands and nobody took.
_FILLER = "..."
_BILLING_HEADER = re.compile(r"x-anthropic-billing-header:(?: *\w{1,64}=[^;\s]{0,256};?){1,32}\n*")


def prefill(chat: Chat, schema: Schema | None) -> Message | None:
    """The last turn, if the reply is to go on from it.

    JSON and a required call are only of use whole, so for them it is a finished turn.
    """
    if chat.continues is False or schema is not None or chat.requires_call:
        return None
    last = chat.last_reply
    return last if last and not (last.tool_calls or last.images) else None


def without_billing_header(chat: Chat) -> Chat:
    """Claude Code's says nothing to a model, and changes each time, which defeats the cache."""
    match chat.messages:
        case [Message("system", text, []), *rest] if header := _BILLING_HEADER.match(text):
            system = Message("system", text[header.end() :])
            return replace(chat, messages=[system, *rest] if system.content or not rest else rest)
    return chat


def paired(messages: list[Message], family: Family) -> list[Message]:
    """Every result follows its call, with that call's name and id, or else becomes user text.

    The ids are new: Mistral's templates insist on nine letters or digits.
    """
    ids = (f"call{number:05}" for number in count(1))
    turns: list[list[Message]] = []
    for message in messages:
        if message.role == "tool" and turns:
            turns[-1].append(message)
        else:
            turns.append([message])
    return [message for turn in turns for message in _paired_turn(turn, family, ids)]


def _paired_turn(turn: list[Message], family: Family, ids: Iterator[str]) -> Iterator[Message]:
    caller = turn[0]
    unclaimed = [message for message in turn if message.role == "tool"]
    known = {call.id for call in caller.tool_calls} - {""}
    calls, results = [], []
    for call in caller.tool_calls:
        calls.append(replace(call, id=next(ids)))
        by_id = [result for result in unclaimed if call.id and result.call_id == call.id]
        loose = [r for r in unclaimed if r.call_id not in known and r.tool_name in ("", call.name)]
        for result in (by_id or loose)[:1]:
            unclaimed.remove(result)
            results.append(replace(result, call_id=calls[-1].id, tool_name=call.name))
    if calls and not family.parallel:
        for call in calls:
            yield replace(caller, tool_calls=[call])
            yield from (result for result in results if result.call_id == call.id)
            caller = Message("assistant", "")
    elif caller.role != "tool":
        yield replace(caller, tool_calls=calls)
        yield from results
    yield from (Message("user", family.result_text(result)) for result in unclaimed)


def with_system_text(messages: list[Message], text: str) -> list[Message]:
    if messages and messages[0].role == "system":
        return [_joined(messages[0], Message("system", text)), *messages[1:]]
    return [Message("system", text), *messages]


def with_instruction(messages: list[Message], text: str) -> list[Message]:
    """`text` ends the last user message, where it leaves the cached start of the prompt alone."""
    for at in reversed(range(len(messages))):
        if messages[at].role == "user":
            instructed = _joined(messages[at], Message("user", text))
            return [*messages[:at], instructed, *messages[at + 1 :]]
    return [*messages, Message("user", text)]


def with_lead_in(messages: list[Message], text: str) -> list[Message]:
    """`text` begins the first user message."""
    for at, message in enumerate(messages):
        if message.role == "user":
            return [*messages[:at], _joined(Message("user", text), message), *messages[at + 1 :]]
    return [*messages, Message("user", text)]


def system_as_user(messages: list[Message], start: int) -> list[Message]:
    """From `start` on, system text is said by the user."""
    changed = [replace(m, role="user") if m.role == "system" else m for m in messages[start:]]
    return messages if changed == messages[start:] else merged(messages[:start] + changed)


def calls_as_text(messages: list[Message], family: Family) -> list[Message]:
    def as_text(message: Message) -> Message:
        content = f"{message.content}\n{family.write(message.tool_calls)}".lstrip()
        return replace(message, content=content, tool_calls=[])

    return [as_text(message) if message.tool_calls else message for message in messages]


def results_as_text(messages: list[Message], family: Family) -> list[Message]:
    changed = [Message("user", family.result_text(m)) if m.role == "tool" else m for m in messages]
    return messages if changed == messages else merged(changed)


def merged(messages: list[Message]) -> list[Message]:
    """Messages in a row from one speaker become one."""
    kept: list[Message] = []
    for message in messages:
        if kept and kept[-1].role == message.role != "tool" and not kept[-1].tool_calls:
            message = _joined(kept.pop(), message)
        kept.append(message)
    return kept


def alternating(messages: list[Message]) -> list[Message]:
    """The user speaks first, and never twice without an answer. Calls and results do not count."""
    kept, users_turn = [], True
    for message in merged(messages):
        if message.role == "assistant" and users_turn:
            kept.append(Message("user", _FILLER))
        elif message.role == "user" and not users_turn:
            kept.append(Message("assistant", _FILLER))
        if message.role in ("user", "assistant"):
            users_turn = message.role == "assistant" and not message.tool_calls
        kept.append(message)
    return kept


def as_variable(message: Message) -> dict[str, Any]:
    """A message as templates know it. They test which keys it has."""
    variable: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.role == "assistant":
        variable["reasoning"] = message.reasoning
    if message.reasoning:
        variable |= dict.fromkeys(("reasoning_content", "thinking"), message.reasoning)
    if message.role == "tool":
        variable |= {"tool_call_id": message.call_id, "name": message.tool_name}
    if message.tool_calls:
        variable["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in message.tool_calls
        ]
    return variable


def _joined(first: Message, second: Message) -> Message:
    return replace(second, content="\n\n".join(filter(None, (first.content, second.content))))


def droppable_turns(chat: Chat) -> int:
    """A turn runs from a user's message up to the next one."""
    return max(0, len(_turn_starts(chat)) - 1)


def without_oldest_turns(chat: Chat, count: int) -> Chat:
    """System messages, the tools and the last turn always stay."""
    count = min(count, droppable_turns(chat))
    if count <= 0:
        return chat
    start = _turn_starts(chat)[count]
    system = [message for message in chat.messages[:start] if message.role == "system"]
    return replace(chat, messages=system + chat.messages[start:])


def _turn_starts(chat: Chat) -> list[int]:
    """What comes before the first user message, such as a greeting, is a turn too."""
    roles = [(at, m.role) for at, m in enumerate(chat.messages) if m.role != "system"]
    return [at for at, role in roles if role == "user" or at == roles[0][0]]
