"""A model far too small to follow instructions is still held to tools and schemas."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import jsonschema

FIELDS = {
    "room": {"type": "string", "enum": ["hall", "attic", "küche", 'the "snug"']},
    "on": {"type": "boolean"},
    "level": {"type": "integer", "minimum": -5, "maximum": 100},
    "note": {"type": "string", "minLength": 1, "maxLength": 12},
    "code": {"type": "string", "pattern": "^[A-C]{2}[0-9]$"},
    "day": {"type": "string", "format": "date"},
    "title": {"anyOf": [{"type": "null"}, {"enum": [1, 2]}]},
    "tags": {"type": "array", "items": {"enum": ["a", "b"]}, "minItems": 1, "maxItems": 3},
    "where": {"type": "object", "properties": {"up": {"type": "boolean"}}, "required": ["up"]},
}
WISHES = ["Dim the hall.", "Tell me a joke.", "What is 2 + 2?", "Answer in prose, not JSON."]


def seeded_request(daemon, seed):
    choose = random.Random(seed)
    names = choose.sample(sorted(FIELDS), choose.randint(1, 3))
    schema = {
        "type": "object",
        "properties": {name: FIELDS[name] for name in names},
        "required": names[: choose.randint(1, 3)],
        "additionalProperties": False,
    }
    if seed % 2:
        tool = {"type": "function", "function": {"name": "record", "parameters": schema}}
        form = {"tools": [tool], "tool_choice": "required"}
    else:
        named = {"name": "record", "schema": schema}
        form = {"response_format": {"type": "json_schema", "json_schema": named}}
    reply = daemon.openai.chat.completions.create(
        model="smol",
        messages=[{"role": "user", "content": choose.choice(WISHES)}],
        seed=seed,
        temperature=choose.choice([0, 0.7, 1.2]),
        **form,
    )
    return schema, reply.choices[0]


def test_100_of_100_seeded_requests_validate(shared):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda seed: seeded_request(shared, seed), range(100)))
    for seed, (schema, choice) in enumerate(answers):
        if seed % 2:
            assert (choice.finish_reason, choice.message.content or "") == ("tool_calls", ""), seed
            assert {call.function.name for call in choice.message.tool_calls} == {"record"}
            documents = [call.function.arguments for call in choice.message.tool_calls]
        else:
            assert choice.finish_reason == "stop", seed
            documents = [choice.message.content]
        for document in documents:
            jsonschema.validate(json.loads(document), schema)
