"""The grammar of a whole reply: thoughts, then text, JSON or calls. Runs in the renderer."""

import functools
import itertools
import json
from collections.abc import Callable, Collection, Iterator

from llguidance import LLMatcher
from msgspec import Struct

from appliance.chat import schemas
from appliance.chat.families import FAMILIES
from appliance.chat.families.family import Family
from appliance.chat.lark import Rules, either, lacking
from appliance.chat.renderer.opening import Opening
from appliance.chat.schemas import DEFINITIONS, LISTS, Schema
from appliance.core.request import Tool
from appliance.engines.protocol import Grammar

_SHAPE = {"type", "properties", "required", "items", "additionalProperties", "enum", "const"}
_SHAPE |= {"anyOf", "$ref", DEFINITIONS}
# Every order of more items than this would make a large grammar.
_MAX_PERMUTED = 4
# For a list of strings that names no limit, where a small model repeats itself without end.
_MAX_STRINGS = 64
# Between thoughts and a form that allows no whitespace of its own.
_GAP = r"/\n{1,2}/?"


class AllowedCalls(Struct, frozen=True):
    """The calls that a reply may make."""

    family: Family
    tools: list[Tool]
    required: bool
    most: int


def reply_grammar(
    schema: Schema | None,
    allowed: AllowedCalls | None,
    opening: Opening,
    control_tokens: Collection[str],
) -> Grammar | None:
    rules, answers = Rules(frozenset(control_tokens)), []
    gap, lead = _GAP, rules.mark(opening.lead)
    if schema is not None and not (allowed and allowed.required):
        answers.append(f"{lead} {rules.json(_enforced_answer(json.dumps(schema)))}")
    if allowed:
        family = allowed.family
        call = rules.rule(either(_call_rule(rules, family, tool) for tool in allowed.tools))
        calls = rules.rule(family.calls_rule(rules, call, allowed.most))
        if allowed.required or schema is not None:
            answers.append(f"{family.opening_rule(rules)} {calls}")
        elif not family.trigger:
            answers = [calls, f"{lead} {family.prose_rule(rules)}"]
        elif opening.thinking:  # A trigger would also fire on a call that is only thought about.
            answers = [f"{rules.through(family.trigger)} {calls}", family.prose_rule(rules)]
            gap = ""
        else:
            return Grammar(rules.grammar(calls), family.trigger)
    if not answers:
        return None
    return Grammar(rules.grammar(f"{_thoughts(rules, opening, gap)} {either(answers)}"))


def words_grammar(family: Family, opening: Opening, control_tokens: Collection[str]) -> Grammar:
    """Prose that has no call, and does not begin as markup or JSON does."""
    rules = Rules(frozenset(control_tokens))
    before = f"{_thoughts(rules, opening, _GAP)} {rules.mark(opening.lead)} "
    no_call = f" & {lacking(family.trigger)}" if family.trigger else ""
    return Grammar(rules.grammar(before + rules.terminal(rf"/[^\s<{{\[`](?s:.*)/{no_call}")))


def _thoughts(rules: Rules, opening: Opening, gap: str) -> str:
    """The rest of them, if the reply starts in their midst."""
    if not opening.thinking:
        return ""
    return f"{rules.through(opening.tags.closing)} {rules.mark(opening.tags.handover) or gap}"


def _call_rule(rules: Rules, family: Family, tool: Tool) -> str:
    parameters = _enforced_parameters(family.name, json.dumps(tool.parameters))
    return rules.rule(family.call_rule(rules, tool.name, parameters))


# Apps send the same schemas with every request.
@functools.lru_cache(maxsize=512)
def _enforced_parameters(family: str, parameters: str) -> Schema:
    def call_rule(rules: Rules, schema: Schema) -> str:
        return FAMILIES[family].call_rule(rules, "tool", schema)

    return _strictest(schemas.normalize_parameters(json.loads(parameters)), call_rule)


@functools.lru_cache(maxsize=32)
def _enforced_answer(schema: str) -> Schema:
    return _strictest(schemas.normalize(json.loads(schema)), Rules.json)


def _strictest(schema: Schema, rule: Callable[[Rules, Schema], str]) -> Schema:
    for candidate in _relaxations(schema):
        rules = Rules()
        lark = rules.grammar(rule(rules, candidate))
        failed, _ = LLMatcher.validate_grammar_with_warnings(LLMatcher.grammar_from_lark(lark))
        if not failed:
            return candidate
    return {"type": schema["type"]} if "type" in schema else {}


def _relaxations(schema: Schema) -> Iterator[Schema]:
    """What to enforce of a normalized schema, from all of it down to its outermost type."""
    yield _enforceable(schema)
    yield _enforceable(schemas.without_patterns(schema))
    yield _enforceable(schemas.filter_keywords(schema, lambda key: key in _SHAPE | LISTS))
    names = [*schema.get("properties", {}), *schema.get("required", [])]
    outline = {key: schema[key] for key in ("type", "required") if key in schema}
    yield _narrowed(outline | {"properties": {name: {} for name in names}})


def _enforceable(root: Schema) -> Schema:
    """Branches are joined with their parent first, or closing one would shut out the other."""

    def settle(node: Schema) -> Schema:
        if not node.keys() & {"allOf", "anyOf", "oneOf"}:
            return _narrowed(node)
        definitions = {DEFINITIONS: node[DEFINITIONS]} if DEFINITIONS in node else {}
        return {"anyOf": schemas.own_options(node, root)} | definitions

    return schemas.map_nodes(settle, root)


def _narrowed(node: Schema) -> Schema:
    if node.get("properties") and not node.keys() & {"patternProperties", "$ref", *LISTS}:
        return _closed(node)
    if isinstance(items := node.get("items"), dict) and "prefixItems" not in node:
        return _bounded(node, items)
    return node


def _closed(node: Schema) -> Schema:
    """An object that lists its properties has no others, unless it says so."""
    listed = node["properties"]
    unlisted: Schema = {name: {} for name in node.get("required", []) if name not in listed}
    return {"additionalProperties": False} | node | {"properties": listed | unlisted}


def _bounded(node: Schema, items: Schema) -> Schema:
    least, values = node.get("minItems", 0), schemas.choices(items)
    if values and node.get("uniqueItems"):
        most = min(len(values), node.get("maxItems", len(values)))
        if len(values) > _MAX_PERMUTED:
            return node | {"maxItems": most}
        sizes = range(least, most + 1)
        return {"enum": [list(row) for n in sizes for row in itertools.permutations(values, n)]}
    if values or items.get("type") == ["string"]:
        return {"maxItems": max(least, _MAX_STRINGS)} | node
    return node
