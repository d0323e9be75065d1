"""A chat to its prompt, its grammar and the way to read the reply. Runs in the renderer."""

from msgspec.structs import replace

from appliance.chat import history
from appliance.chat.families import GENERIC, family_of
from appliance.chat.families.family import to_json
from appliance.chat.renderer import sandbox
from appliance.chat.renderer.escaping import Escaper, with_escapes_restored, with_images_unnumbered
from appliance.chat.renderer.grammars import Calling, reply_grammar
from appliance.chat.renderer.layout import layouts
from appliance.chat.renderer.protocol import Render
from appliance.chat.reply_format import (
    THINK_TAGS,
    RenderedPrompt,
    ReplyFormat,
    ThoughtMarks,
    thought_marks,
)
from appliance.chat.schemas import Schema, has_descriptions, parameter_types, tidy_parameters
from appliance.core.errors import RocklingError
from appliance.core.request import Chat, NamedTool, Tool

_CHATML_END = "<|im_end|>"
_CHATML = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "<|im_start|>assistant{{ '\\n' }}"
)
# A small model that has begun to repeat a call does not stop by itself.
_MOST_CALLS = 8


def prompt(job: Render) -> RenderedPrompt:
    chat, schema = job.prompt, job.schema
    if chat is None:
        grammar = reply_grammar(schema, None, None, ()) if job.constrain else None
        return RenderedPrompt("", grammar, ReplyFormat(json=schema is not None))

    template, calling = job.template or _CHATML, allowed_calls(job)
    text, images = with_images_unnumbered(_conversation(template, chat, job, calling))
    marks, thinking = thought_marks(template), False
    if marks:
        held = job.constrain and (schema is not None or calling is not None)
        text, thinking = _with_thoughts_settled(text, template, marks, bool(chat.think), held)
    grammar = None
    if job.constrain:
        thoughts_end = marks.closing if marks and thinking else None
        grammar = reply_grammar(schema, calling, thoughts_end, job.control_tokens)

    ends = job.ends if job.template else (_CHATML_END,)
    reply_format = ReplyFormat(
        marks or THINK_TAGS, thinking, json=schema is not None, ends=ends, padded=job.padded
    )
    # A model that has seen calls may write one even when it must not, but JSON is only JSON.
    knows_tools = chat.tools or any(message.tool_calls for message in chat.messages)
    if calling or (knows_tools and schema is None):
        family = family_of(template)
        reply_format = replace(reply_format, family=family.name, ends=ends + family.ends)
    if calling:
        tools = {t.name: parameter_types(tidy_parameters(t.parameters)) for t in calling.tools}
        reply_format = replace(reply_format, tools=tools, most_calls=calling.most)
    return RenderedPrompt(text, grammar, reply_format, images)


def allowed_calls(job: Render) -> Calling | None:
    chat = job.prompt
    if chat is None or chat.tool_choice == "none":
        return None
    family, choice = family_of(job.template or _CHATML), chat.tool_choice
    if isinstance(choice, NamedTool):
        named = [tool for tool in chat.tools if tool.name == choice.name]
        return Calling(family, named[:1], required=True, most=1)
    if chat.tools:
        required = choice == "required"
        # A model that never learnt to call, and is made to, has not learnt when to stop either.
        parallel = chat.parallel_calls and family.parallel and not (required and family is GENERIC)
        return Calling(family, chat.tools, required, _MOST_CALLS if parallel else 1)
    return None


def _conversation(template: str, chat: Chat, job: Render, calling: Calling | None) -> str:
    escaper = Escaper(job.control_tokens)
    messages = [escaper.message(message) for message in chat.messages]
    if request := _request_in_words(job.schema, calling, held=job.constrain):
        messages = history.with_request(messages, escaper.value(request))
    tools = [escaper.tool(_complete(tool)) for tool in chat.tools] if calling else []
    fixed = escaper.value(chat.template_arguments) | {
        "bos_token": job.bos,
        "eos_token": job.eos,
    }
    fixed |= dict.fromkeys(("enable_thinking", "thinking"), bool(chat.think))

    failures = []
    for layout in layouts(template, with_tools=bool(tools)):
        variables = fixed | layout.variables(messages, tools)
        try:
            text = with_escapes_restored(sandbox.run(template, variables, job.longest))
        except RocklingError as error:
            failures.append(error)
        else:
            return layout.family.amend(text)
    raise failures[0]


def _complete(tool: Tool) -> Tool:
    """Templates take these two keys for granted."""
    given = {key: value for key, value in tool.parameters.items() if value is not None}
    return replace(tool, parameters={"type": "object", "properties": {}} | given)


def _request_in_words(schema: Schema | None, calling: Calling | None, *, held: bool) -> str:
    if calling and calling.required:
        wanted = f"the tool {calling.tools[0].name}" if len(calling.tools) == 1 else "a tool"
        return f"Reply by calling {wanted}."
    if schema is None:
        return ""
    reply = "Unless you call a tool, reply" if calling else "Reply"
    if schema in ({}, {"type": "object"}):
        return f"{reply} with a JSON object and nothing else."
    # Shown a schema, a small model copies its first choices. But a grammar cannot describe.
    if held and not has_descriptions(schema):
        return f"{reply} with JSON."
    shown = {key: value for key, value in schema.items() if key != "$schema"}
    return f"{reply} with nothing but JSON that fits this schema: {to_json(shown)}"


def _with_thoughts_settled(
    text: str, template: str, marks: ThoughtMarks, think: bool, held: bool
) -> tuple[str, bool]:
    """The prompt, and whether it ends inside the marks."""
    tail = text.rstrip()
    if tail.endswith(marks.closing):
        return text, False
    opened = tail.endswith(marks.opening)
    if think:
        # A grammar has to know whether thoughts come first.
        return (f"{text}{marks.opening}\n", True) if held and not opened else (text, opened)
    if opened:
        return f"{text}\n{marks.closing}\n\n", False
    if "enable_thinking" in template:
        return text, False
    return f"{text}{marks.opening}\n\n{marks.closing}\n\n", False
