"""Chat templates: llama.cpp's real ones, and our own with the habits of those that it lacks."""

import functools
import json
import re

from bench.servers.llama_server import llama_cpp_sources

_OWN = {
    # System text is only ever the start of the first turn.
    "like-gemma-3": (
        "{% set lead = messages[:1] | selectattr('role', 'eq', 'system') | list %}"
        "{% for m in messages[lead | length :] %}"
        "{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
        "{{ raise_exception('Take turns.') }}{% endif %}"
        "<start_of_turn>{{ m.role }}: {% if loop.first and lead %}{{ lead[0].content }} {% endif %}"
        "{{ m.content }}<end_of_turn>{% endfor %}<start_of_turn>model: "
    ),
    # It takes tools only from a key of the system message, and shows no calls.
    "like-phi-4-mini": (
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}"
        "{% if m.tools %}<|tool|>{{ m.tools }}<|/tool|>{% endif %}<|end|>{% endfor %}<|assistant|>"
    ),
}


@functools.cache
def templates():
    """By name."""
    sources = llama_cpp_sources()
    real = {path.stem: path.read_text() for path in sources.glob("models/templates/*.jinja")}
    # This one has no file, but is quoted in a test.
    quoting = (sources / "tests" / "test-chat-template.cpp").read_text()
    quoted = re.search(r'"ChatGLM3",\n[^"]*(".*"),\n', quoting)[1]
    # Unsloth's Qwen3-Instruct is Qwen3's, without the switch.
    instruct, switches = re.subn(
        r"(?s)\{%- if enable_thinking.*?endif %\}", "", real["Qwen-Qwen3-0.6B"]
    )
    assert switches == 1
    return real | _OWN | {"chatglm3": json.loads(quoted), "like-qwen3-instruct": instruct}
