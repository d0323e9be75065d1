"""A stream that begins before its request is accepted, as the official clients see it."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import anthropic
import ollama
import openai
import pytest

from tests.support.daemon import eventually
from tests.support.house import ASK, SENTENCE
from tests.support.ollama_wire import client_of

FAILURES = (openai.APIError, anthropic.APIError, ollama.ResponseError)


def chat(house, messages):
    chunks = house.openai.chat.completions.create(model="talker", messages=messages, stream=True)
    return (chunk.choices[0].delta.content or "" for chunk in chunks)


def responses(house, messages):
    events = house.openai.responses.create(model="talker", input=messages, stream=True)
    return (event.delta for event in events if event.type == "response.output_text.delta")


def anthropics(house, messages):
    events = house.anthropic.messages.create(
        model="talker", messages=messages, max_tokens=9, stream=True
    )
    return (event.delta.text for event in events if event.type == "content_block_delta")


def ollamas(house, messages):
    lines = client_of(house).chat("talker", messages, stream=True)
    return (line.message.content for line in chain([next(lines)], lines))


def test_it_ends_in_the_answer_or_in_an_error_that_the_client_raises(house):
    house.text("talker")
    dialects = (chat, responses, anthropics, ollamas)
    too_long = "x" * (house.http.get("/v1/models/talker").json()["max_model_len"] + 1)
    with ThreadPoolExecutor(2 * len(dialects)) as pool, house.frozen("talker"):
        answers, refusals = (
            [pool.submit(ask, house, [{"role": "user", "content": text}]) for ask in dialects]
            for text in (ASK, too_long)
        )
        eventually(lambda: all(stream.done() for stream in answers + refusals))
    assert ["".join(stream.result()) for stream in answers] == [SENTENCE] * len(dialects)
    for stream in refusals:
        begun = stream.result()
        with pytest.raises(FAILURES, match="Shorten the prompt"):
            list(begun)
