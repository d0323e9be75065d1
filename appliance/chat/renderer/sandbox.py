"""Running a chat template with what transformers would give it."""

import functools
import json
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, TemplateSyntaxError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from appliance.chat.renderer.protocol import REMEDY
from appliance.core.errors import BadModelError, InvalidRequestError, relayed


def run(template: str, variables: dict[str, Any], longest: int) -> str:
    """The output is cut off just past `longest`."""
    try:
        return _output(template, variables, longest)
    except InvalidRequestError:
        raise
    except TemplateSyntaxError as error:
        fault = f"is not valid Jinja (line {error.lineno}: {error.message})"
    except MemoryError:
        fault = "needs too much memory"
    except Exception as error:  # A template is a stranger's program, and may raise anything.
        fault = f"failed ({type(error).__name__}: {relayed(str(error)[:200])})"
    raise BadModelError(f"The model's chat template {fault}. {REMEDY}")


def _output(template: str, variables: dict[str, Any], longest: int) -> str:
    parts, length = [], 0
    for part in _compile(template).generate(variables):
        parts.append(part[: longest + 1])
        length += len(part)
        if length > longest:
            break
    return "".join(parts).encode(errors="replace").decode()


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and means nothing here."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(reason: object) -> NoReturn:
    raise InvalidRequestError(
        f"The model's chat template refuses these messages: {relayed(str(reason)[:300])}",
        param="messages",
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
