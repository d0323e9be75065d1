"""Shortening a chat by whole turns. A turn runs from a user's message up to the next one."""

from msgspec.structs import replace

from appliance.core.request import Chat


def droppable_turns(chat: Chat) -> int:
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
    spoken = [(at, said.role) for at, said in enumerate(chat.messages) if said.role != "system"]
    return [at for at, role in spoken if role == "user" or at == spoken[0][0]]
