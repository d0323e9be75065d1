"""How a chat is put to a model whose file brings no template, and what ends the model's turn."""

from collections.abc import Container
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class PromptFormat:
    # None is ChatML.
    template: str | None
    # With these the model would begin the next turn, and the engine may not know them as ends.
    ends: tuple[str, ...] = ()
    # A reply starts with white space that belongs to the form.
    padded: bool = False
    # The model was trained on this form, rather than only able to continue it.
    learnt: bool = True


def _each(turn: str, *, before: str = "", after: str) -> str:
    """Line breaks are written as expressions, since Jinja trims them around its tags."""
    template = f"{before}{{% for message in messages %}}{turn}{{% endfor %}}{after}"
    return template.replace("\n", "{{ '\\n' }}")


_ROLE, _NAME = "{{ message.role }}", "{{ message.role | capitalize }}"
_TEXT = "{{ message.content }}"
# For RWKV a blank line ends a turn, so a message may hold none.
_PARAGRAPH = "{{ message.content.splitlines() | select | join('\\n') | trim }}"
_GLM_ENDS = ("<|user|>", "<|observation|>")

_TRANSCRIPT = PromptFormat(
    _each(f"{_NAME}: {_TEXT}\n", after="Assistant:"),
    ("\nUser:", "\nSystem:", "\nAssistant:"),
    padded=True,
    learnt=False,
)
_RWKV_WORLD = PromptFormat(
    _each(f"{_NAME}: {_PARAGRAPH}\n\n", after="Assistant:"), ("\n\n",), padded=True
)
_CHATGLM3 = PromptFormat(
    _each(f"<|{_ROLE}|>\n {_TEXT}", before="[gMASK]sop", after="<|assistant|>"),
    _GLM_ENDS,
    padded=True,
)
_GLM4 = PromptFormat(
    _each(f"<|{_ROLE}|>\n{_TEXT}", before="[gMASK]<sop>", after="<|assistant|>"),
    _GLM_ENDS,
    padded=True,
)
_STABLELM_TUNED = PromptFormat(
    _each("<|{{ message.role | upper }}|>" + _TEXT, after="<|ASSISTANT|>"),
    ("<|USER|>", "<|SYSTEM|>", "<|ASSISTANT|>"),
)
_OPEN_ASSISTANT = PromptFormat(
    _each(
        "<|{{ message.role | replace('user', 'prompter') }}|>" + _TEXT + "<|endoftext|>",
        after="<|assistant|>",
    ),
    ("<|prompter|>",),
)
# By a control token that gives it away.
_MARKED = {"<|ASSISTANT|>": _STABLELM_TUNED, "<|prompter|>": _OPEN_ASSISTANT}
# Some converters store this name where a template belongs.
_RWKV_WORLD_NAME = "rwkv-world"


def prompt_format(
    architecture: str | None, template: str | None, controls: Container[str]
) -> PromptFormat:
    """The file's own `template` comes first, but it still needs its family's ends."""
    own = None if template == _RWKV_WORLD_NAME else template
    if architecture in ("rwkv6", "rwkv7") and "<|im_start|>" not in (own or ""):
        return replace(_RWKV_WORLD, template=own or _RWKV_WORLD.template)
    if architecture == "chatglm":
        family = _GLM4 if "<sop>" in controls else _CHATGLM3
        return replace(family, template=own or family.template)
    if own or "<|im_start|>" in controls:
        return PromptFormat(own)
    return next((form for mark, form in _MARKED.items() if mark in controls), _TRANSCRIPT)
