"""Tool calls, reasoning, images and filling in the middle, on models that have each."""

import pytest

from tests.support.daemon import Daemon
from tests.support.ollama_wire import client_of, reply_lines
from tests.support.parrot import TOOL_TEMPLATE, write_parrot
from tests.support.templates import templates
from tests.support.tiny_models import TOKENS
from tests.support.tiny_vision import picture, write_variant, write_vision_model

GREEDY = {"temperature": 0, "num_predict": 12}
HELLO = [{"role": "user", "content": "Hello"}]
BEFORE, AFTER, MIDDLE = map(TOKENS.index, ["<|im_start|>", "<|endoftext|>", "Hello"])
TWO_CALLS = [
    "At once.",
    '<tool_call>\n{"name": "light", "arguments": {"room": "hall"}}\n</tool_call>',
    '\n<tool_call>\n{"name": "light", "arguments": {"room": "café"}}\n</tool_call>',
]


def light(room: str):
    """Switch a room's light on."""


def add_infill_tokens(writer):
    for name, token in {"pre": BEFORE, "suf": AFTER, "mid": MIDDLE}.items():
        writer.add_uint32(f"tokenizer.ggml.fim_{name}_token_id", token)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("abilities")
    scripts = {"caller": TWO_CALLS, "thinker": ["<think>", "Hm.", "</think>", "Thyme."]}
    with Daemon(folder) as daemon:
        for name, script in scripts.items():
            daemon.add(name, write_parrot(folder / f"{name}.gguf", script, template=TOOL_TEMPLATE))
        daemon.add("coder", write_variant(folder / "coder.gguf", add_infill_tokens))
        write_vision_model(folder / "seer")
        daemon.run("import", folder / "seer")
        yield daemon


@pytest.fixture
def client(daemon):
    return client_of(daemon)


@pytest.mark.parametrize("stream", [False, True])
def test_tool_calls_arrive_whole_and_apart_from_the_text(client, stream):
    reply = client.chat("caller", HELLO, tools=[light], stream=stream)
    pieces = list(reply) if stream else [reply]
    assert "".join(piece.message.content for piece in pieces).strip() == "At once."
    calls = [call.function for piece in pieces for call in piece.message.tool_calls or []]
    assert [(call.name, call.arguments) for call in calls] == [
        ("light", {"room": "hall"}),
        ("light", {"room": "café"}),
    ]
    assert pieces[-1].done_reason == "stop"


def test_tool_calls_are_numbered_and_have_ids(daemon):
    parameters = {"type": "object", "properties": {"room": {"type": "string"}}}
    tools = [{"function": {"name": "light", "parameters": parameters}}]
    body = {"model": "caller", "messages": HELLO, "tools": tools}
    lines = reply_lines(daemon.http.post("/api/chat", json=body))
    first, second = (call for line in lines for call in line["message"].get("tool_calls", []))
    assert (first["function"]["index"], second["function"]["index"]) == (0, 1)
    assert "" != first["id"] != second["id"]


@pytest.mark.parametrize("think", [True, "high"])
def test_thinking_is_apart_from_the_answer(client, think):
    assert "thinking" in client.show("thinker").capabilities
    message = client.chat("thinker", HELLO, think=think).message
    assert (message.thinking, message.content) == ("Hm.", "Thyme.")
    pieces = list(client.generate("thinker", "Hello", think=think, stream=True))
    assert "".join(piece.thinking or "" for piece in pieces) == "Hm."
    assert "".join(piece.response for piece in pieces) == "Thyme."


def test_a_name_gives_the_capability_where_the_template_cannot(daemon, client):
    owner, template = client_of(daemon, owner=True), templates()["LFM2.5-Instruct"]
    for name, thinks in [("lfm2.5-thinking:1.2b", True), ("lfm2.5-instruct", False)]:
        owner.create(name, from_="caller", template=template)
        assert ("thinking" in client.show(name).capabilities) == thinks
        made = daemon.http.post("/apply-template", json={"model": name, "messages": HELLO})
        assert made.json()["prompt"].endswith("</think>\n\n") == thinks


def test_thinking_is_off_unless_asked_for(client):
    unsaid, off, on = (
        client.chat("thinker", HELLO, think=think).prompt_eval_count
        for think in (None, False, True)
    )
    assert unsaid == off > on  # The template turns it off by writing an empty thought.


def test_a_suffix_fills_in_the_middle(daemon, client):
    shown = client.show("coder")
    assert "insert" in shown.capabilities and ".Suffix" in shown.template
    for prompt in ("x", ""):
        expected = daemon.text("coder", [BEFORE, *prompt.encode(), AFTER, *b"z", MIDDLE])
        options = GREEDY | {"num_predict": 8}
        assert client.generate("coder", prompt, "z", options=options).response == expected


def test_images_reach_a_vision_model_and_its_copy(daemon, client):
    def scores(reply):
        return [token.logprob for token in reply.logprobs]

    client_of(daemon, owner=True).copy("seer", "twin")
    assert "vision" in client.show("seer").capabilities == client.show("twin").capabilities
    asked = {"options": GREEDY, "logprobs": True}
    one, other = (client.generate("seer", "Hello", images=[picture(n)], **asked) for n in (1, 2))
    assert scores(one) != pytest.approx(scores(other), abs=1e-3)
    chatted = client.chat("twin", [HELLO[0] | {"images": [picture(1)]}], **asked)
    assert scores(chatted) == pytest.approx(scores(one), abs=1e-3)
