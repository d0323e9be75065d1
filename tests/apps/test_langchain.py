"""LangChain's models and embedders, on which n8n and many scripts are built."""

from typing import Literal

import numpy as np
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_ollama import ChatOllama, OllamaEmbeddings
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from pydantic import BaseModel

QUESTION = "What is the capital of France?"


class Switch(BaseModel):
    """Switch a lamp."""

    room: Literal["attic", "cellar"]
    on: bool


def chat_model(house, api):
    if api == "ollama":
        return ChatOllama(model="smol", base_url=house.url, validate_model_on_init=True)
    return ChatOpenAI(
        model="smol",
        base_url=f"{house.url}/v1",
        api_key="none",
        max_retries=0,
        stream_usage=True,
        use_responses_api=api == "responses",
    )


@pytest.fixture(params=["chat", "responses", "ollama"])
def model(house, request):
    return chat_model(house, request.param)


def test_a_streamed_answer_is_the_plain_one(model):
    plain = model.invoke(QUESTION)
    first, *rest = model.stream(QUESTION)
    streamed = sum(rest, first)
    assert "Paris" in plain.text
    assert streamed.text == plain.text
    for count in ("input_tokens", "output_tokens"):
        assert streamed.usage_metadata[count] == plain.usage_metadata[count] > 0


def test_structured_output_becomes_an_object(model):
    assert isinstance(model.with_structured_output(Switch).invoke("Light the attic."), Switch)


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_bound_tool_is_called_plainly_and_in_a_stream(house, api):
    model = chat_model(house, api).bind_tools(
        [Switch], tool_choice="any", parallel_tool_calls=False
    )
    first, *rest = model.stream("Light the attic.")
    for reply in (model.invoke("Light the attic."), sum(rest, first)):
        (call,) = reply.tool_calls
        assert call["name"] == "Switch" and call["id"]
        assert Switch(**call["args"])
        assert not reply.text and not reply.invalid_tool_calls


def test_a_tools_result_reaches_the_model(model):
    """Ollama's API cannot require a call, so each model is handed one that it might have made."""
    call = {"name": "Switch", "args": {"room": "attic", "on": True}, "id": "call_1"}
    history = [HumanMessage("Light the attic."), AIMessage("", tool_calls=[call])]
    bound = model.bind_tools([Switch])
    short, long = (
        bound.invoke([*history, ToolMessage(result, tool_call_id="call_1")])
        for result in ("Done", "Done" + " now" * 10)
    )
    assert short.text or short.tool_calls
    assert long.usage_metadata["input_tokens"] == short.usage_metadata["input_tokens"] + 10


def test_both_embedders_find_the_same_note(house):
    through_openai = OpenAIEmbeddings(
        model="minilm", base_url=f"{house.url}/v1", api_key="none", check_embedding_ctx_length=False
    )
    through_ollama = OllamaEmbeddings(model="minilm", base_url=house.url)
    notes = ["The tax return is due in May.", "The cat eats at six.", "The car needs oil."]
    vectors = np.array(through_openai.embed_documents(notes))
    assert vectors.shape == (3, 384)
    assert np.allclose(vectors, through_ollama.embed_documents(notes), atol=1e-3)
    for embedder in (through_openai, through_ollama):
        assert np.argmax(vectors @ embedder.embed_query("When do I feed the pet?")) == 1
