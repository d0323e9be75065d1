"""A request from Home Assistant's Assist: what the model reads, and what becomes of its calls."""

import asyncio
from dataclasses import dataclass

from msgspec.structs import replace

from appliance.core.request import Chat, Message, Request, Tool, ToolCall
from appliance.home_assistant import short_form, targets
from appliance.home_assistant.house import Mentions
from appliance.home_assistant.system_text import SystemText, has_device_list, take_apart
from appliance.home_assistant.tool_names import bare_name, needs_timers, short_names


@dataclass(frozen=True)
class Assist:
    _chat: Chat
    _system: SystemText
    _said: Mentions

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
        return cls(chat, system, system.house.mentions(sentences[-1] if sentences else ""))

    @property
    def owners_text(self) -> int:
        """How many of the system text's first characters the owner may have written."""
        return self._system.owners_text

    def chat(self, *, short: bool) -> Chat:
        """In the order of how often things change: rules, tools, timers, devices, room, clock."""
        system, conversation = self._system, self._chat.messages[1:]
        shown = sorted(self._chat.tools, key=lambda tool: needs_timers(tool.name))
        held_to = [targets.narrowed(tool, self._said) for tool in self._chat.tools]
        fixed, devices, changing = system.fixed, system.devices, system.changing
        if short:
            names = short_names(shown)
            fixed = f"{short_form.renamed(fixed, names)}\n{short_form.examples(shown)}"
            devices, changing = (
                short_form.devices(system.house),
                short_form.renamed(changing, names),
            )
            conversation = [short_form.message(message, names) for message in conversation]
            shown = [short_form.tool(tool, names) for tool in shown]
            held_to += [replace(it, name=names[it.name]) for it in held_to if it.name in names]
        return replace(
            self._chat,
            messages=[Message("system", fixed), *conversation],
            tools=held_to,
            shown_tools=shown,
            short_tools=short,
            late_system=[devices, changing],
        )

    def revised(self, call: ToolCall, dropped: list[str]) -> ToolCall:
        """As Home Assistant is to get it. The names of needless arguments go to `dropped`."""
        if not (tool := self._tool_named(call.name)):
            return call
        needless = targets.needless(tool, call.arguments, self._said)
        dropped += needless
        kept = {name: value for name, value in call.arguments.items() if name not in needless}
        return ToolCall(call.id, tool.name, kept)

    def _tool_named(self, name: str) -> Tool | None:
        names = short_names(self._chat.tools)
        return next((it for it in self._chat.tools if name in (it.name, names.get(it.name))), None)
