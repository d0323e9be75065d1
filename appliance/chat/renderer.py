"""The process that runs chat templates, since Jinja's sandbox bounds neither time nor memory."""

import functools
import json
import re
import resource
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, TemplateSyntaxError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from msgspec import Struct

from appliance.channel import Channel
from appliance.engines.protocol import ESCAPE
from appliance.errors import BadModelError, Failure, InvalidRequestError
from appliance.request import Chat, Message

MEMORY_LIMIT = 512 * 2**20
REMEDY = "Give it another with: rockling set MODEL template=@FILE"


class Render(Struct, frozen=True):
    template: str
    chat: Chat
    bos: str
    eos: str
    control_tokens: tuple[str, ...]
    # The prompt is cut off just past this length, at which it is sure to be refused.
    longest: int

    @classmethod
    def trial(cls, template: str) -> "Render":
        """The simplest chat, which any template has to manage."""
        return cls(template, Chat([Message("user", "Hello")]), "", "", (), longest=100_000)


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and means nothing here."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(reason: object) -> NoReturn:
    raise InvalidRequestError(
        f"The model's chat template refuses these messages: {str(reason)[:300]}", param="messages"
    )


def _to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter escapes HTML, which no model was trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


@functools.lru_cache(maxsize=8)
def _compile(source: str) -> Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda layout: datetime.now().strftime(layout)
    return environment.from_string(source)


@functools.lru_cache(maxsize=8)
def _markup_starts(control_tokens: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(f"(?={'|'.join(map(re.escape, (ESCAPE, *control_tokens)))})")


def _escaped(value: Any, starts: re.Pattern[str]) -> Any:
    """`value` with every control token in its text marked as plain."""
    if isinstance(value, str):
        return starts.sub(ESCAPE, value)
    if isinstance(value, list):
        return [_escaped(item, starts) for item in value]
    if isinstance(value, dict):
        return {_escaped(key, starts): _escaped(item, starts) for key, item in value.items()}
    return value


def render(order: Render) -> str:
    messages = [{"role": item.role, "content": item.content} for item in order.chat.messages]
    from_caller = order.chat.template_arguments | {"messages": messages}
    variables = _escaped(from_caller, _markup_starts(order.control_tokens))
    variables |= {"bos_token": order.bos, "eos_token": order.eos, "add_generation_prompt": True}
    parts, length = [], 0
    for part in _compile(order.template).generate(variables):
        parts.append(part[: order.longest + 1])
        length += len(part)
        if length > order.longest:
            break
    return "".join(parts).encode(errors="replace").decode()


def answer(order: Render) -> str | Failure:
    try:
        return render(order)
    except InvalidRequestError as error:
        return Failure.of(error)
    except TemplateSyntaxError as error:
        fault = f"is not valid Jinja (line {error.lineno}: {error.message})"
    except MemoryError:
        fault = "needs too much memory"
    except Exception as error:  # A template is a stranger's program, and may raise anything.
        fault = f"failed ({type(error).__name__}: {str(error)[:200]})"
    return Failure.of(BadModelError(f"The model's chat template {fault}. {REMEDY}"))


def main() -> None:
    channel: Channel[Render] = Channel(Render)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT, MEMORY_LIMIT))
    channel.send("")  # Ready: the daemon's clock does not count the start of the process.
    while True:
        channel.send(answer(channel.receive()))


if __name__ == "__main__":
    main()
