"""Finding out what a template shows, and saying the rest in plain text."""

import functools
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from appliance.chat import history
from appliance.chat.families import GENERIC, family_of
from appliance.chat.families.family import Family, definition
from appliance.chat.renderer import sandbox
from appliance.core.errors import RocklingError
from appliance.core.request import Message, Tool, ToolCall


class MessageLayout(Struct, frozen=True):
    """Each flag says that the template is trusted to show that part itself."""

    family: Family
    system: bool = False
    later_system: bool = False
    tools: bool = False
    calls: bool = False
    results: bool = False
    any_order: bool = False

    def variables(self, messages: list[Message], tools: list[Tool]) -> dict[str, Any]:
        messages = history.paired(messages, self.family)
        if tools and not self.tools:
            messages = history.with_system_text(messages, self.family.describe(tools))
        if not self.calls:
            messages = history.calls_as_text(messages, self.family)
        if not self.results:
            messages = history.results_as_text(messages, self.family)
        if not self.later_system and any(message.role == "system" for message in messages[1:]):
            messages = history.system_as_user(history.merged(messages), 1)
        if not self.system:
            messages = history.system_as_user(messages, 0)
        if not self.any_order:
            messages = history.alternating(messages)
        return _variables(messages, tools if self.tools else [])


def layouts(template: str, *, with_tools: bool) -> Iterator[MessageLayout]:
    """From the template's own to the plainest, for as long as it refuses them."""
    own = _own_layout(template, with_tools)
    yield own
    yield replace(own, later_system=False, any_order=False)
    yield MessageLayout(own.family, system=own.system)
    yield MessageLayout(own.family)


def _variables(messages: list[Message], tools: list[Tool]) -> dict[str, Any]:
    variables = {"messages": [*map(history.as_variable, messages)], "add_generation_prompt": True}
    if tools:
        variables["tools"] = [{"type": "function", "function": definition(tool)} for tool in tools]
    return variables


@functools.lru_cache(maxsize=16)
def _own_layout(template: str, with_tools: bool) -> MessageLayout:
    """Many templates drop what they do not know without a word, so each part is tried out."""
    family = family_of(template)
    text = {"type": "string", "description": "Text."}
    parameters = {"type": "object", "properties": {"text": text}, "required": ["text"]}
    tools = [Tool("probe", "@tools", parameters)] if with_tools and family is not GENERIC else []

    def output(*messages: Message) -> str:
        variables = _variables([*messages], tools) | {"bos_token": "", "eos_token": ""}
        try:
            return sandbox.run(template, variables, 100_000)
        except RocklingError:  # The real rendering reports it, if it matters.
            return ""

    system, user = Message("system", "@system"), Message("user", "@user")
    if "@user" not in (plain := output(user)):
        return MessageLayout(family, system=True, later_system=True, any_order=True)
    exchange = (
        Message("assistant", "", tool_calls=[ToolCall("call00001", "probe", {"text": "@calls"})]),
        Message("tool", "@results", call_id="call00001", tool_name="probe"),
    )
    used = "" if family is GENERIC else output(user, *exchange)
    later = output(user, Message("assistant", "Yes."), system, user)
    return MessageLayout(
        family,
        # Mistral Nemo shows it only while the user has the last word.
        system="@system" in output(system, user, *(exchange if tools and used else ())),
        later_system=later.find("@system") > later.find("Yes."),
        tools="@tools" in plain,
        calls="@calls" in used,
        results="@results" in used and "tool" in template,  # Some print any role they are given.
        any_order=True,
    )
