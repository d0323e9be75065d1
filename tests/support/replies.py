"""Prompts, grammars and replies without a model: each byte or control token is a token."""

import functools
import re

from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from appliance.chat.parser.decoder import Decoder
from appliance.chat.renderer.prompt import prompt
from appliance.chat.renderer.protocol import Render
from appliance.core.events import Reasoning, Text, Token, ToolCallEvent
from appliance.core.request import Chat, Message
from appliance.settings.model import Replying

MARKS = (
    *("<tool_call>", "</tool_call>", "<think>", "</think>", "<|python_tag|>", "<|assistant|>"),
    *("[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]", "<|channel>", "<channel|>"),
    *("<|tool_call>", "<tool_call|>", '<|"|>', "<|tool_call_start|>", "<|tool_call_end|>"),
    *("<|tool_call|>", "<|/tool_call|>"),
    *("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"),
)


def order(
    template=None, messages=None, *, schema=None, controls=(), constrain=True, names=(), **chat
):
    chat = Chat(messages or [Message("user", "Hi")], **{"think": False} | chat)
    return Render(template, chat, schema, "<s>", "</s>", controls, 100_000, constrain, names=names)


def prompted(*arguments, **options):
    return prompt(order(*arguments, **options))


def tokens(text, controls=(), cuts=None):
    """Cut after each of the offsets in `cuts`, or after every byte."""
    found, offset = [], 0
    for part in re.split(f"({'|'.join(map(re.escape, controls)) or '(?!)'})", text):
        if part in controls:
            found.append(Token(part.encode(), control=True))
            continue
        for at, byte in enumerate(part.encode()):
            if at and cuts is not None and offset not in cuts:
                found[-1] = Token(found[-1].piece + bytes([byte]))
            else:
                found.append(Token(bytes([byte])))
            offset += 1
    return found


def read(reading, reply, reason="stop", **settings):
    """Reasoning, text, calls and the finish reason."""
    decoder, events = Decoder(0, Replying(**settings), reading, skip_special_tokens=True), []
    for token in tokens(reply) if isinstance(reply, str) else reply:
        events += decoder.feed(token)
        if decoder.stopped:
            break
    events += decoder.finish(reason)
    ranks = [(Reasoning, Text, ToolCallEvent).index(type(event)) for event in events[:-1]]
    assert ranks == sorted(ranks)
    return (
        "".join(event.text for event in events if isinstance(event, Reasoning)),
        "".join(event.text for event in events if isinstance(event, Text)),
        [
            (event.call.name, event.call.arguments)
            for event in events
            if isinstance(event, ToolCallEvent)
        ],
        events[-1].reason,
    )


class _Bytes:
    eos_token_id, bos_token_id = 256, None

    def __init__(self, controls):
        names = ("<end>", *(f"<{control[1:-1]}>" for control in controls))
        self.tokens = [bytes([byte]) for byte in range(256)] + [name.encode() for name in names]
        self.special_token_ids = list(range(256, len(self.tokens)))

    def __call__(self, data):
        return list(data)


@functools.cache
def _tokenizer(controls):
    return LLTokenizer(TokenizerWrapper(_Bytes(controls)))


def matcher(grammar, controls=()):
    made = LLMatcher(_tokenizer(controls), LLMatcher.grammar_from_lark(grammar.lark), log_level=0)
    assert not made.is_error(), made.get_error()
    return made


def accepts(grammar, reply, controls=()):
    if grammar.trigger:
        _, fired, reply = reply.partition(grammar.trigger)
        if not fired:
            return True
    ids = [
        257 + controls.index(token.piece.decode()) if token.control else token.piece[0]
        for token in tokens(reply, controls)
    ]
    state = matcher(grammar, controls)
    return state.try_consume_tokens(ids) == len(ids) and state.is_accepting()


def babble(grammar, random, controls=()):
    """A random reply that the grammar allows, leaning to what closes a value."""
    state, reply = matcher(grammar, controls), []
    closers = {*b"\"'}])", 256, *range(257, 257 + len(controls))}
    for _ in range(3000):
        mask = int.from_bytes(state.compute_bitmask(), "little")
        assert not state.is_error(), state.get_error()
        allowed = [token for token in range(257 + len(controls)) if mask >> token & 1]
        closing = [token for token in allowed if token in closers]
        token = random.choice(closing if closing and random.random() < 0.3 else allowed)
        if token == 256:
            return reply
        state.consume_token(token)
        is_control = token > 256
        piece = controls[token - 257].encode() if is_control else bytes([token])
        reply.append(Token(piece, is_control))
    raise AssertionError(f"It rambles: {b''.join(token.piece for token in reply)[:300]}")
