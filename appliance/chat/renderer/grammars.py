"""The grammar of a whole reply: thoughts, then text, JSON or calls. Runs in the renderer."""

import functools
import json
from collections.abc import Callable, Collection

from llguidance import LLMatcher
from msgspec import Struct

from appliance.chat.families import FAMILIES
from appliance.chat.families.family import Family
from appliance.chat.lark import Rules, either
from appliance.chat.renderer.enforcement import ever_looser
from appliance.chat.schemas import Schema, tidy, tidy_parameters
from appliance.core.request import Tool
from appliance.engines.protocol import Grammar


class Calling(Struct, frozen=True):
    """The calls that a reply may make."""

    family: Family
    tools: list[Tool]
    required: bool
    most: int


def reply_grammar(
    schema: Schema | None,
    calling: Calling | None,
    thoughts_end: str | None,
    control_tokens: Collection[str],
) -> Grammar | None:
    """`thoughts_end` is the closing mark, if the reply starts in the middle of its thoughts."""
    rules, answers = Rules(frozenset(control_tokens)), []
    gap = r"/\n{1,2}/?"  # Between thoughts and a form that allows no whitespace of its own.
    if schema is not None and not (calling and calling.required):
        answers.append(rules.json(_enforced_answer(json.dumps(schema))))
    if calling:
        family = calling.family
        call = rules.rule(either(_call_rule(rules, family, tool) for tool in calling.tools))
        calls = rules.rule(family.calls_rule(rules, call, calling.most))
        if calling.required or schema is not None:
            answers.append(f"{family.opening_rule(rules)} {calls}")
        elif not family.trigger:
            answers = [calls, family.prose_rule(rules)]
        elif thoughts_end:  # A trigger would also fire on a call that is only thought about.
            answers, gap = (
                [f"{rules.through(family.trigger)} {calls}", family.prose_rule(rules)],
                "",
            )
        else:
            return Grammar(rules.grammar(calls), family.trigger)
    if not answers:
        return None
    thoughts = f"{rules.through(thoughts_end)} {gap} " if thoughts_end else ""
    return Grammar(rules.grammar(thoughts + either(answers)))


def _call_rule(rules: Rules, family: Family, tool: Tool) -> str:
    parameters = _enforced_parameters(family.name, json.dumps(tool.parameters))
    return rules.rule(family.call_rule(rules, tool.name, parameters))


# Apps send the same schemas with every request.
@functools.lru_cache(maxsize=512)
def _enforced_parameters(family: str, parameters: str) -> Schema:
    def call_rule(rules: Rules, schema: Schema) -> str:
        return FAMILIES[family].call_rule(rules, "tool", schema)

    return _strictest(tidy_parameters(json.loads(parameters)), call_rule)


@functools.lru_cache(maxsize=32)
def _enforced_answer(schema: str) -> Schema:
    return _strictest(tidy(json.loads(schema)), Rules.json)


def _strictest(schema: Schema, rule: Callable[[Rules, Schema], str]) -> Schema:
    for candidate in ever_looser(schema):
        rules = Rules()
        lark = rules.grammar(rule(rules, candidate))
        failed, _ = LLMatcher.validate_grammar_with_warnings(LLMatcher.grammar_from_lark(lark))
        if not failed:
            return candidate
    return {"type": schema["type"]} if "type" in schema else {}
