"""One scene that every dialect's tests play: the tools, what the models recite, the prompt."""

import base64
import json

from tests.support.tiny_vision import picture

ASK = "Lamp off, and time the eggs."
THOUGHT, SENTENCE = "The lamp first.", "Right away, señor."
TOOLS = {
    "turn_off": {
        "type": "object",
        "properties": {"name": {"enum": ["Lamp"]}},
        "required": ["name"],
        "additionalProperties": False,
    },
    "start_timer": {"type": "object", "properties": {}, "additionalProperties": False},
}
CALLS = [("turn_off", {"name": "Lamp"}), ("start_timer", {})]


def _markup(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


TALKER = ["Right away", ", señor."]
BUTLER = [
    *("<think>", "The lamp", " first.", "</think>", *TALKER),
    *(_markup(*CALLS[0]), f"\n{_markup(*CALLS[1])}"),
]

# What the history of a finished errand has to become, whichever dialect carried it.
ERRAND = (
    f"<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n{ASK}<|im_end|>\n"
    f"<|im_start|>assistant\n<think>{THOUGHT}</think>{SENTENCE}"
    + "".join(_markup(*call) for call in CALLS)
    + "<|im_end|>\n<|im_start|>tool\nOff.<|im_end|>\n<|im_start|>tool\nTicking.<|im_end|>\n"
    "<|im_start|>user\nThanks.<|im_end|>\n<|im_start|>assistant\n"
)


def prime(daemon, prompt):
    """Leave only `prompt` in the cache. A request that finds all of itself there rendered to it."""
    daemon.admin.delete("/loaded/talker")
    return daemon.complete("talker", prompt).json()["usage"]["prompt_tokens"]


def photo(seed=0):
    return base64.b64encode(picture(seed)).decode()


def photo_url(seed=0):
    return f"data:image/png;base64,{photo(seed)}"


def server_events(lines):
    """(name, data) pairs. The name is None where an event has none."""
    name = None
    for line in lines:
        label, _, value = line.partition(": ")
        if label == "event":
            name = value
        elif label == "data":
            yield name, value if value == "[DONE]" else json.loads(value)
            name = None


def streamed(daemon, path, body):
    response = daemon.http.post(path, json=body | {"stream": True})
    assert response.headers["content-type"] == "text/event-stream", response.text
    assert response.text.endswith("\n\n")
    return list(server_events(response.text.split("\n")))
