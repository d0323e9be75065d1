"""Finding out what a template shows, and saying the rest in plain text."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from appliance.chat import history
from appliance.chat.families import GENERIC, family_of
from appliance.chat.families.family import Family, definition
from appliance.chat.renderer import sandbox
from appliance.chat.short_tools import outline
from appliance.core.errors import RocklingError
from appliance.core.request import Chat, Message, Tool, ToolCall
from appliance.engines.protocol import ESCAPE


class MessageLayout(Struct, frozen=True):
    """Each flag says that the template is trusted to show that part itself."""

    family: Family
    system: bool = False
    later_system: bool = False
    # Gemma 3 shows system text only as the start of a user's turn.
    lone_system: bool = False
    tools: bool = False
    calls: bool = False
    results: bool = False
    any_order: bool = False

    # It prints a tool as it is given, so that an outline can stand in for the schema.
    outlines: bool = False
    # It prints the system text after the tools.
    tools_first: bool = False
    # Where the tools follow the system text within one turn, the mark that ends that turn.
    tools_end: str = ""

    def variables(self, chat: Chat) -> dict[str, Any]:
        messages, tools = history.paired(chat.messages, self.family), chat.tools
        if tools and not self.tools:
            listed = [*map(outline if chat.short_tools else definition, tools)]
            messages = history.with_system_text(messages, self.family.describe(listed))
        late = "\n".join(chat.late_system)
        if late and (self.tools_first or not (tools and self.tools)):
            messages = history.with_system_text(messages, late)
        elif late and not self.tools_end:
            messages = history.with_lead_in(messages, late)
        if not self.calls:
            messages = history.calls_as_text(messages, self.family)
        if not self.results:
            messages = history.results_as_text(messages, self.family)
        if not self.later_system and any(message.role == "system" for message in messages[1:]):
            messages = history.system_as_user(history.merged(messages), 1)
        has_user = any(message.role == "user" for message in messages)
        if not (self.system and (has_user or self.lone_system)):
            messages = history.system_as_user(messages, 0)
        if not self.any_order:
            messages = history.alternating(messages)
        return _variables(messages, self._listed(chat) if self.tools else [])

    def finished(self, prompt: str, chat: Chat) -> str:
        """What the template has written, with the text for which it has no place."""
        if (late := "\n".join(chat.late_system)) and chat.tools and self.tools_end:
            # In a turn of its own, a small model takes it for a new chat, which has no tools.
            end = re.search(f"(?<!{ESCAPE}){re.escape(self.tools_end)}|$", prompt)
            assert end
            prompt = f"{prompt[: end.start()]}\n\n{late}{prompt[end.start() :]}"
        return self.family.amend(prompt)

    def _listed(self, chat: Chat) -> list[dict[str, Any]]:
        if chat.short_tools and self.outlines:
            return [*map(outline, chat.tools)]
        return [*map(_function, chat.tools)]


def layouts(template: str, *, with_tools: bool) -> Iterator[MessageLayout]:
    """From the template's own to the plainest, for as long as it refuses them."""
    own = _own_layout(template, with_tools)
    yield own
    yield replace(own, later_system=False, any_order=False)
    yield MessageLayout(own.family, system=own.system)
    yield MessageLayout(own.family)


@functools.lru_cache(maxsize=16)
def padding(template: str) -> str:
    """The white space with which the model starts an answer, as after "Assistant:"."""
    user = Message("user", "@user")
    answered = _trial(template, [user, Message("assistant", "@answer")], [])
    gap = answered.removeprefix(_trial(template, [user], [])).partition("@answer")[0]
    return gap if gap.isspace() else ""


def _trial(template: str, messages: list[Message], tools: list[dict[str, Any]]) -> str:
    variables = _variables(messages, tools) | {"bos_token": "", "eos_token": ""}
    try:
        return sandbox.run(template, variables, 100_000)
    except RocklingError:  # The real rendering reports it, if it matters.
        return ""


def _variables(messages: list[Message], tools: list[dict[str, Any]]) -> dict[str, Any]:
    variables = {"messages": [*map(history.as_variable, messages)], "add_generation_prompt": True}
    return variables | {"tools": tools} if tools else variables


def _function(tool: Tool) -> dict[str, Any]:
    return {"type": "function", "function": definition(tool)}


@functools.lru_cache(maxsize=16)
def _own_layout(template: str, with_tools: bool) -> MessageLayout:
    """Many templates drop what they do not know without a word, so each part is tried out."""
    family = family_of(template)
    text = {"type": "string", "description": "Text."}
    parameters = {"type": "object", "properties": {"text": text}, "required": ["text"]}
    probe = Tool("probe", "@tools", parameters)
    tools = [_function(probe)] if with_tools and family is not GENERIC else []

    def output(*messages: Message, tools: list[dict[str, Any]] = tools) -> str:
        return _trial(template, [*messages], tools)

    system, user = Message("system", "@system"), Message("user", "@user")
    if "@user" not in (plain := output(user)):
        return MessageLayout(
            family, system=True, later_system=True, lone_system=True, any_order=True
        )
    exchange = (
        Message("assistant", "", tool_calls=[ToolCall("call00001", "probe", {"text": "@calls"})]),
        Message("tool", "@results", call_id="call00001", tool_name="probe"),
    )
    used = "" if family is GENERIC else output(user, *exchange)
    later = output(user, Message("assistant", "Yes."), system, user)
    opening = output(system, user)
    tools_at, system_at = opening.find("@tools"), opening.find("@system")
    turn_end = re.search(r"@system\s*(<[^<>\s]+>)", output(system, user, tools=[]))
    in_one_turn = turn_end and 0 <= system_at < tools_at < opening.find(turn_end[1])
    outlined = output(user, tools=[{"name": "probe", "description": "", "arguments": ["@outline"]}])
    return MessageLayout(
        family,
        # Mistral Nemo shows it only while the user has the last word.
        system="@system" in output(system, user, *(exchange if tools and used else ())),
        later_system=later.find("@system") > later.find("Yes."),
        lone_system="@system" in output(system),
        tools="@tools" in plain,
        calls="@calls" in used,
        results="@results" in used and "tool" in template,  # Some print any role they are given.
        any_order=True,
        outlines="@outline" in outlined,
        tools_first=0 <= tools_at < system_at,
        tools_end=turn_end[1] if turn_end and in_one_turn else "",
    )
