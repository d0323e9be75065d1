"""Judging a reply that no grammar has held. Runs in the renderer."""

import json
import re
from typing import NoReturn

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry

from appliance.chat import schemas
from appliance.chat.renderer.grammars import AllowedCalls
from appliance.chat.schemas import Schema
from appliance.core.request import ToolCall


def fault(
    schema: Schema | None, allowed: AllowedCalls | None, text: str, calls: list[ToolCall]
) -> str | None:
    """What is wrong with the reply, as a clause, or None."""
    offered = {tool.name: tool.parameters for tool in allowed.tools} if allowed else {}
    for call in calls:
        if reason := _violation(call.arguments, schemas.normalize_parameters(offered[call.name])):
            return f"the arguments of {call.name} do not fit its parameters ({reason})"
    if calls:
        return None
    if allowed and allowed.required:
        return "it has no well-formed tool call, and one is required"
    if schema is None:
        return None
    try:
        value = json.loads(text, parse_constant=_refuse)
    except (ValueError, RecursionError):
        return "it is not valid JSON"
    reason = _violation(value, schemas.normalize(schema))
    return reason and f"it does not fit the schema ({reason})"


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


def _violation(value: object, schema: Schema) -> str | None:
    """Names the rule and never quotes the value, since errors are logged."""
    validator = Draft202012Validator(schema, registry=Registry())  # An empty one fetches nothing.
    try:
        error = best_match(validator.iter_errors(value))
    except (re.error, OverflowError):  # What Python cannot work out is not the reply's fault.
        plain = schemas.without_patterns(schema)
        return _violation(value, schemas.filter_keywords(plain, lambda key: key != "multipleOf"))
    if error is None:
        return None
    return f"it breaks {'/'.join(map(str, error.absolute_schema_path))[:200]}"
