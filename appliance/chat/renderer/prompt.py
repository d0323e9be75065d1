"""A chat to its prompt, its grammar and the way to read the reply. Runs in the renderer."""

from msgspec.structs import replace

from appliance.chat import history
from appliance.chat.families import GENERIC, family_of
from appliance.chat.families.family import to_json
from appliance.chat.renderer import sandbox
from appliance.chat.renderer.escaping import Escaper, with_escapes_restored, with_images_unnumbered
from appliance.chat.renderer.grammars import AllowedCalls, reply_grammar, words_grammar
from appliance.chat.renderer.layout import layouts, padding
from appliance.chat.renderer.opening import Begun, Opening, begun_by, opening_of
from appliance.chat.renderer.protocol import Render, RenderedPrompt
from appliance.chat.reply_format import CHANNELS, THINK_TAGS, ReplyFormat, can_think, reasoning_tags
from appliance.chat.schemas import Schema, has_descriptions, normalize_parameters, parameter_types
from appliance.core.errors import RocklingError
from appliance.core.request import Chat, Message, NamedTool, Tool

_CHATML_END = "<|im_end|>"
_CHATML = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "<|im_start|>assistant{{ '\\n' }}"
)
# A small model that has begun to repeat a call does not stop by itself.
_MAX_CALLS = 8


def prompt(job: Render) -> RenderedPrompt:
    chat, schema = job.prompt, job.schema
    if chat is None:
        bare = Opening("", THINK_TAGS)
        grammar = reply_grammar(schema, None, bare, ()) if job.constrain else None
        return RenderedPrompt("", grammar, ReplyFormat(json=schema is not None))

    template, allowed = job.template or _CHATML, allowed_calls(job)
    family, (chat, begun) = family_of(template), _apart(template, chat, job)
    opening = opening_of(
        _conversation(template, chat, job, allowed),
        template,
        begun,
        reasons=can_think(template, *job.names),
        think=bool(chat.think),
        constrained=job.constrain and (schema is not None or allowed is not None),
        may_call=allowed is not None,
    )
    text, images = with_images_unnumbered(opening.text)
    grammar = None
    if job.constrain and chat.words_only:
        grammar = words_grammar(family, opening, job.control_tokens)
    # Without a trigger, a grammar tells calls from prose by a start that has been written.
    elif job.constrain and (family.trigger or not (begun and begun.answer)):
        grammar = reply_grammar(schema, allowed, opening, job.control_tokens)
    ends = job.ends if job.template else (_CHATML_END,)
    reply_format = ReplyFormat(
        opening.tags,
        opening.thinking,
        json=schema is not None,
        ends=ends,
        padded=job.padded,
        continues=begun is not None,
    )
    # A model that has seen calls may write one even when it must not, but JSON is only JSON.
    knows_tools = chat.tools or any(message.tool_calls for message in chat.messages)
    if allowed or (knows_tools and schema is None):
        reply_format = replace(reply_format, family=family.name, ends=ends + family.ends)
    if allowed:
        tools = {t.name: parameter_types(normalize_parameters(t.parameters)) for t in allowed.tools}
        reply_format = replace(reply_format, tools=tools, max_calls=allowed.most)
    return RenderedPrompt(text, grammar, reply_format, images)


def allowed_calls(job: Render) -> AllowedCalls | None:
    chat = job.prompt
    if chat is None or chat.tool_choice == "none":
        return None
    family, choice = family_of(job.template or _CHATML), chat.tool_choice
    if isinstance(choice, NamedTool):
        named = [tool for tool in chat.tools if tool.name == choice.name]
        return AllowedCalls(family, named[:1], required=True, most=1)
    if chat.tools:
        required = choice == "required"
        # A model that never learnt to call, and is made to, has not learnt when to stop either.
        parallel = chat.parallel_calls and family.parallel and not (required and family is GENERIC)
        return AllowedCalls(family, chat.tools, required, _MAX_CALLS if parallel else 1)
    return None


def _apart(template: str, chat: Chat, job: Render) -> tuple[Chat, Begun | None]:
    """The chat as for a new reply, which is likely to be in the cache, and the reply's start."""
    if not (prefill := history.prefill(chat, job.schema)):
        return chat, None
    chat = replace(chat, messages=chat.messages[:-1] or [Message("user", "")])
    if not (begun := begun_by(prefill, template, reasons=can_think(template, *job.names))):
        return chat, None
    thought, answer = map(Escaper(job.control_tokens).value, begun)
    if answer and not answer[0].isspace():
        answer = padding(template) + answer
    has_thought = bool(thought) or answer is None  # Which the template must not shut out.
    return replace(chat, think=chat.think or has_thought), Begun(thought, answer)


def _conversation(template: str, chat: Chat, job: Render, allowed: AllowedCalls | None) -> str:
    escaper = Escaper(job.control_tokens)
    messages = [escaper.message(message) for message in chat.messages]
    if instruction := _instruction(job.schema, allowed, constrained=job.constrain):
        messages = history.with_instruction(messages, escaper.value(instruction))
    listed = (chat.shown_tools or chat.tools) if allowed else []
    tools = [escaper.tool(_complete(tool)) for tool in listed]
    late_system = escaper.value(chat.late_system)
    shown = Chat(messages, tools=tools, short_tools=chat.short_tools, late_system=late_system)
    fixed = escaper.value(chat.template_arguments) | {"bos_token": job.bos, "eos_token": job.eos}
    fixed |= dict.fromkeys(("enable_thinking", "thinking"), bool(chat.think))
    if reasoning_tags(template) is CHANNELS:  # Other templates differ in the levels they take.
        fixed.setdefault("reasoning_effort", (chat.effort or "medium") if chat.think else "low")

    failures = []
    for layout in layouts(template, with_tools=bool(tools)):
        variables = fixed | layout.variables(shown)
        try:
            text = with_escapes_restored(sandbox.run(template, variables, job.longest))
        except RocklingError as error:
            failures.append(error)
        else:
            return layout.finished(text, shown)
    raise failures[0]


def _complete(tool: Tool) -> Tool:
    """Templates take these two keys for granted."""
    given = {key: value for key, value in tool.parameters.items() if value is not None}
    return replace(tool, parameters={"type": "object", "properties": {}} | given)


def _instruction(schema: Schema | None, allowed: AllowedCalls | None, *, constrained: bool) -> str:
    if allowed and allowed.required:
        wanted = f"the tool {allowed.tools[0].name}" if len(allowed.tools) == 1 else "a tool"
        return f"Reply by calling {wanted}."
    if schema is None:
        return ""
    reply = "Unless you call a tool, reply" if allowed else "Reply"
    if schema in ({}, {"type": "object"}):
        return f"{reply} with a JSON object and nothing else."
    # Shown a schema, a small model copies its first choices. But a grammar cannot describe.
    if constrained and not has_descriptions(schema):
        return f"{reply} with JSON."
    shown = {key: value for key, value in schema.items() if key != "$schema"}
    return f"{reply} with nothing but JSON that fits this schema: {to_json(shown)}"
