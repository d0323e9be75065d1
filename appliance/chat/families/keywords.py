"""Python's keyword arguments, in which LFM2 and ChatGLM3 write a call."""

from typing import Any

from appliance.chat.families.arguments import members_rule
from appliance.chat.families.family import shapes
from appliance.chat.lark import Rules, either, literal
from appliance.chat.schemas import Schema, options, standalone

_PYTHON_WORDS = {"boolean": "/True|False/", "null": '"None"'}
_PYTHON_STRING = r"""/'([^'\\\n]|\\['"\\nrt])*'/"""


def keywords_rule(rules: Rules, parameters: Schema) -> str:
    """Any value may be JSON, and a simple one may be Python as well."""

    def member(key: str, schema: Any) -> str:
        spellings = []
        for option in options(schema, parameters):
            kind = option["type"][0]
            spellings.append(rules.json(standalone(option, parameters)))
            if "enum" in option:
                spellings += [literal(repr(v)) for v in option["enum"] if repr(v).isascii()]
            elif kind in _PYTHON_WORDS:
                spellings.append(_PYTHON_WORDS[kind])
            elif option == {"type": ["string"]}:
                spellings.append(_PYTHON_STRING)
        return f"{literal(f'{key}=')} {either(spellings)}"

    return either(members_rule(rules, shape, member, '", "') for shape in shapes(parameters))


def write_keywords(arguments: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in arguments.items())
