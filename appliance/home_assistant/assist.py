"""A request from Home Assistant's Assist: what the model reads, and what becomes of its calls."""

import asyncio
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from appliance.core.events import Event, Text, ToolCallEvent
from appliance.core.request import Chat, Message, Request, Tool, ToolCall
from appliance.home_assistant import short_form, targets
from appliance.home_assistant.house import House
from appliance.home_assistant.sentence import Sentence
from appliance.home_assistant.system_text import SystemText, has_device_list, take_apart
from appliance.home_assistant.tool_names import bare_name, needs_timers, short_names

# Only for a model that is stuck. Any other might answer it in English, or stop before it is done.
_NUDGE = Message("user", "Tell me the result in plain words.")


@dataclass(frozen=True)
class Assist:
    _chat: Chat
    _system: SystemText
    _said: Sentence

    @classmethod
    async def recognise(cls, request: Request) -> "Assist | None":
        """None for any other request, which is then left as it is."""
        chat = request.prompts[0]
        if not isinstance(chat, Chat) or chat.tool_choice != "auto" or request.schema is not None:
            return None
        controls = any(bare_name(tool.name) == "HassTurnOn" for tool in chat.tools)
        if controls and has_device_list(chat.messages[0]):
            return await asyncio.to_thread(cls._read, chat)
        return None

    @classmethod
    def _read(cls, chat: Chat) -> "Assist | None":
        if not (system := take_apart(chat.messages[0].content)):
            return None
        sentences = [message.content for message in chat.messages if message.role == "user"]
        return cls(chat, system, Sentence(sentences[-1] if sentences else "", system.house))

    @property
    def house(self) -> House:
        return self._system.house

    @property
    def fixed_text(self) -> str:
        """The only part of the system text that the owner can rearrange."""
        return self._system.fixed

    @property
    def shared_start(self) -> Chat:
        """What all rooms send at all times, as Home Assistant would."""
        text = f"{self._system.fixed}\n{self._system.devices}"
        return replace(self._chat, messages=[Message("system", text), *self._chat.messages[1:]])

    def chat(self, *, short: bool, words_only: bool = False) -> Chat:
        """In the order of how often things change: rules, tools, timers, devices, room, clock."""
        system, conversation = self._system, self._chat.messages[1:]
        shown = [replace(it, parameters=_sorted_choices(it.parameters)) for it in self._chat.tools]
        shown.sort(key=lambda tool: needs_timers(tool.name))
        held_to = targets.narrowed(self._chat.tools, self._said)
        fixed, devices, changing = system.fixed, system.devices, system.changing
        if short:
            names = short_names(shown)
            fixed = f"{short_form.renamed(fixed, names)}\n{short_form.examples(shown)}"
            devices = short_form.devices(system.house)
            changing = short_form.renamed(changing, names)
            conversation = [short_form.message(message, names) for message in conversation]
            shown = [short_form.tool(tool, names) for tool in shown]
            aliases = [replace(it, name=names[it.name]) for it in held_to if it.name in names]
            held_to = held_to + aliases
        return replace(
            self._chat,
            messages=[Message("system", fixed), *conversation, *[_NUDGE] * words_only],
            tools=held_to,
            shown_tools=shown,
            short_tools=short,
            late_system=[f"{devices}\n{system.additions}".rstrip(), changing],
            words_only=words_only,
        )

    @property
    def has_results(self) -> bool:
        return self._chat.messages[-1].role == "tool"

    def is_stuck(self, beginning: list[Event]) -> bool:
        """Whether a reply to results recites them, or only makes the same calls again.

        Home Assistant would read the markup aloud, or go round ten times.
        """
        text = "".join(event.text for event in beginning if isinstance(event, Text)).lstrip()
        calls = [self.revised(it.call) for it in beginning if isinstance(it, ToolCallEvent)]
        turn = takewhile(lambda message: message.role != "user", reversed(self._chat.messages))
        last = next((message.tool_calls for message in turn if message.tool_calls), [])
        made = [(call.name, call.arguments) for call in last]
        repeats = bool(calls) and all((call.name, call.arguments) in made for call in calls)
        return repeats or text.startswith(("<", "{"))

    def revised(self, call: ToolCall) -> ToolCall:
        """As Home Assistant is to get it: under its full name, and without needless targets."""
        if not (tool := self._tool_named(call.name)):
            return call
        needless = targets.needless(tool, call.arguments, self._said)
        kept = {name: value for name, value in call.arguments.items() if name not in needless}
        return ToolCall(call.id, tool.name, kept)

    def _tool_named(self, name: str) -> Tool | None:
        names = short_names(self._chat.tools)
        return next((it for it in self._chat.tools if name in (it.name, names.get(it.name))), None)


def _sorted_choices(schema: Any) -> Any:
    """Some come from sets, and so in another order after each of Home Assistant's restarts."""
    if isinstance(schema, list):
        return [*map(_sorted_choices, schema)]
    if not isinstance(schema, dict):
        return schema
    inner = {key: _sorted_choices(value) for key, value in schema.items()}
    choices = inner.get("enum")
    return inner | {"enum": sorted(choices, key=str)} if isinstance(choices, list) else inner
