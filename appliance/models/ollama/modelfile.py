"""Reading and writing Modelfiles."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from appliance.core.errors import InvalidRequestError
from appliance.models.ollama.definition import Definition, Turn, setting_for

_INSTRUCTIONS = ("FROM", "PARAMETER", "SYSTEM", "TEMPLATE", "MESSAGE", "ADAPTER", "LICENSE")
# These tell Ollama how to run a model, and change nothing in the model.
_FOR_OLLAMA_ALONE = ("RENDERER", "PARSER", "REQUIRES", "DRAFT")
_ROLES = ("system", "user", "assistant")

_BETWEEN = re.compile(r"(?:\s|#.*)*+")
_WORD = re.compile(r"(\w*)[^\S\n]*")
_KEY = re.compile(r"([\w-]*)(?:[=:]|[^\S\n]+=(?=[^\S\n]+\S))?[^\S\n]*")
_END = r"[^\S\n]*(?:(?<=\s)#.*)?$"
_IN_TRIPLE_QUOTES = re.compile(rf'"""((?s:.*?))"""{_END}', re.MULTILINE)
_IN_QUOTES = re.compile(rf'"([^"]*)"{_END}|"(.*)"[^\S\n]*$', re.MULTILINE)
_LINE = re.compile(".*")
# What a word processor makes of quotes.
_IN_CURLY_QUOTES = re.compile("[“„](.*)[”“]")


class _Instruction(NamedTuple):
    word: str
    # A parameter's name, or a message's role.
    key: str
    value: str


@dataclass
class Modelfile:
    # As written: a model's name, or the paths of its files.
    sources: list[str] = field(default_factory=list)
    adapter: str = ""
    # All but its base, files and adapter.
    definition: Definition = field(default_factory=Definition)


def is_modelfile(text: str) -> bool:
    """Whether it begins as one does."""
    word = _match(_WORD, text, _match(_BETWEEN, text, 0).end())[1]
    return word.upper() in _INSTRUCTIONS + _FOR_OLLAMA_ALONE


def looks_like_path(source: str) -> bool:
    return bool(re.match(r"(?i)[/~.\\]|[a-z]:[\\/]|[^:]*\.(gguf|bin|rkllm|safetensors)$", source))


def parse(text: str) -> Modelfile:
    """As in Ollama, the last of each counts, but stops, messages and licences add up."""
    instructions = list(_instructions(text))

    def values(word: str) -> list[str]:
        return [it.value for it in instructions if it.word == word]

    def last(word: str) -> str:
        return ["", *values(word)][-1]

    if not (sources := values("FROM")):
        raise InvalidRequestError("It has no FROM. Add a line such as: FROM ./model.gguf")
    given = [it for it in instructions if it.word == "PARAMETER"]
    parameters: dict[str, Any] = {it.key: it.value for it in given}
    if "stop" in parameters:
        parameters["stop"] = [it.value for it in given if it.key == "stop"]
    definition = Definition(
        system=last("SYSTEM"),
        template=last("TEMPLATE"),
        parameters=parameters,
        messages=[Turn(it.key, it.value) for it in instructions if it.word == "MESSAGE"],
        license=values("LICENSE"),
    )
    return Modelfile(sources, last("ADAPTER"), definition)


def _instructions(text: str) -> Iterator[_Instruction]:
    position = 0
    while (position := _match(_BETWEEN, text, position).end()) < len(text):
        try:
            instruction, position = _instruction(text, position)
        except InvalidRequestError as error:
            line = text.count("\n", 0, position) + 1
            raise InvalidRequestError(f"Line {line}: {error.message}") from None
        yield instruction


def _instruction(text: str, start: int) -> tuple[_Instruction, int]:
    """The one at `start`, and where it ends."""
    head, key = _match(_WORD, text, start), ""
    word = head[1].upper()
    if word not in _INSTRUCTIONS + _FOR_OLLAMA_ALONE or head[0] == head[1]:
        raise InvalidRequestError(
            f"{_match(_LINE, text, start)[0][:40]!r} is not an instruction. A line begins with one "
            f'of {", ".join(_INSTRUCTIONS)} and a space. Put several lines in """quotes""".'
        )
    if word in ("PARAMETER", "MESSAGE"):
        head = _match(_KEY, text, head.end())
        key = head[1].lower()
    value, end = _value(text, head.end(), is_prose=word not in ("FROM", "ADAPTER", "PARAMETER"))
    if word == "MESSAGE" and key not in _ROLES:
        raise InvalidRequestError(f"MESSAGE takes one of {', '.join(_ROLES)}, and then the text.")
    if word in ("FROM", "ADAPTER", "PARAMETER") and not value:
        raise InvalidRequestError(f"{word} {key[:40]}".strip() + " needs a value on its line.")
    if word in ("FROM", "ADAPTER") and "\0" in value:
        raise InvalidRequestError(f"{word} has a zero byte in it. Type that line again.")
    if word == "PARAMETER":
        setting_for(key, value)
    return _Instruction(word, key, value), end


def _value(text: str, start: int, *, is_prose: bool) -> tuple[str, int]:
    in_three = text.startswith('"""', start)
    if quoted := (_IN_TRIPLE_QUOTES if in_three else _IN_QUOTES).match(text, start):
        return quoted[quoted.lastindex or 1], quoted.end()
    line = _match(_LINE, text, start)
    value = line[0].strip()
    if in_three or (value.startswith('"') and value.count('"') % 2):
        raise InvalidRequestError(
            "The quotes that open here are not closed at the end of a line. Put text that has "
            'quotes of its own in """three""".'
        )
    if not is_prose:
        value = re.split(r"\s#", value)[0].strip()
        value = curly[1] if (curly := _IN_CURLY_QUOTES.fullmatch(value)) else value
    return value, line.end()


def _match(pattern: re.Pattern[str], text: str, position: int) -> re.Match[str]:
    """For the patterns that match anywhere, if only nothing."""
    match = pattern.match(text, position)
    assert match
    return match


def write(definition: Definition) -> str:
    lines = [f"FROM {definition.base}"]
    texts = {"TEMPLATE": definition.template, "SYSTEM": definition.system}
    lines += [f'{word} """{text}"""' for word, text in texts.items() if text]
    for name, value in definition.parameters.items():
        values = [f'"""{it}"""' for it in value] if name == "stop" else [str(value).lower()]
        lines += [f"PARAMETER {name} {it}" for it in values]
    lines += [f'MESSAGE {turn.role} """{turn.content}"""' for turn in definition.messages]
    if definition.license_text:
        lines.append(f'LICENSE """{definition.license_text}"""')
    return "\n".join([*lines, ""])
