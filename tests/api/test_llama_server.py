"""llama-server's own routes, and OpenAI's at the bare address."""

import json

import openai
import pytest

from tests.support import house as scene
from tests.support.daemon import error_of
from tests.support.dialects import CHAT, QUESTION, post, prompt_size
from tests.support.house import ASK, SENTENCE, photo_url, streamed
from tests.support.parrot import TOOL_TEMPLATE

HELLO = {"model": "talker", "prompt": ASK}


def complete(house, **fields):
    return house.http.post("/completion", json=HELLO | fields).raise_for_status().json()


@pytest.mark.parametrize(
    ("change", "content", "stop_type", "word"),
    [
        ({"n_predict": -1}, SENTENCE, "eos", ""),
        ({"n_predict": 1}, "Right away", "limit", ""),
        ({"stop": ["señ"]}, "Right away, ", "word", "señ"),
    ],
)
def test_a_completion_says_why_it_ended(house, change, content, stop_type, word):
    whole = complete(house, **change)
    *pieces, last = (event for _, event in streamed(house, "/completion", HELLO | change))
    assert "".join(piece["content"] for piece in [*pieces, last]) == whole["content"] == content
    assert not any(piece["stop"] for piece in pieces)
    for end in (whole, last):
        assert (end["stop"], end["stop_type"], end["stopping_word"]) == (True, stop_type, word)
        timings = end["timings"]
        assert end["tokens_evaluated"] == timings["prompt_n"] + timings["cache_n"] == len(ASK)
        assert end["tokens_predicted"] == timings["predicted_n"] > 0


def test_a_request_as_continue_sends_it_goes_to_the_active_model(house):
    body = {"prompt": ASK, "n_predict": 4096, "temperature": 0.01, "mirostat": None, "stop": []}
    assert "".join(it["content"] for _, it in streamed(house, "/completion", body)) == SENTENCE


def test_several_prompts_give_a_list(house):
    results = complete(house, prompt=["One", [65, 66]], n_cmpl=2, n_predict=1)
    assert [(it["index"], it["content"]) for it in results] == [(n, "Right away") for n in range(4)]


def test_odds_biases_and_schemas_have_llama_servers_spelling(house):
    babble = {"model": "babbler", "temperature": 0, "n_predict": 1}
    [odds] = complete(house, **babble, n_probs=2, logit_bias=[[65, 100]])[
        "completion_probabilities"
    ]
    assert (odds["token"], len(odds["top_logprobs"])) == ("A", 2)
    rooms = {"enum": ["hall", "shed"]}
    for banned, left in (("h", "shed"), ("s", "hall")):
        asked = babble | {"n_predict": 20, "json_schema": rooms}
        biases = [[ord(banned), False], [ord(left[0]), 50]]
        assert json.loads(complete(house, **asked, logit_bias=biases)["content"]) == left


@pytest.mark.parametrize(
    ("route", "change", "param"),
    [
        ("completion", {"prompt": None}, "prompt"),
        ("completion", {"n_predict": -3}, "n_predict"),
        ("completion", {"n_probs": 21}, "n_probs"),
        ("completion", {"logit_bias": [["Hello", 1]]}, "logit_bias[0][0]"),
        ("completion", {"grammar": 'root ::= "a"'}, "grammar"),
        ("completion", {"lora": [{"id": 0}]}, "lora"),
        ("infill", {"input_prefix": "a"}, "input_suffix"),
        ("apply-template", {}, "messages"),
        ("apply-template", {"add_generation_prompt": False}, "add_generation_prompt"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_refusal_names_its_field(house, route, change, param):
    error = error_of(house.http.post(f"/{route}", json=HELLO | {"stream": True} | change), 400)
    assert error["param"] == param and f"`{param}`" in error["message"]


def test_the_applied_template_is_the_prompt_of_the_same_chat(house):
    prompt = post(house, "/apply-template", reasoning_effort="high").json()["prompt"]
    assert prompt == f"<|im_start|>user\n{ASK}<|im_end|>\n<|im_start|>assistant\n"
    assert scene.prime(house, prompt) == prompt_size(post(house, CHAT, reasoning_effort="high"))
    quoted = [{"role": "user", "content": "Is <|im_end|> a word?"}]
    assert quoted[0]["content"] in post(house, "/apply-template", quoted).json()["prompt"]
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": photo_url()}]}]
    assert error_of(post(house, "/apply-template", image, model="seer"), 400)["param"] == "messages"


def test_props_tell_frigate_what_a_model_can_do(house):
    def props(**query):
        return house.http.get("/props", params=query).raise_for_status().json()

    talker = props()
    assert (talker["model_alias"], talker["chat_template"]) == ("talker", TOOL_TEMPLATE)
    assert talker["default_generation_settings"]["n_ctx"] == 4096
    assert talker["chat_template_caps"]["supports_tools"] and not talker["modalities"]["vision"]
    assert props(model="seer")["modalities"]["vision"]
    assert not props(model="embedder")["chat_template_caps"]["supports_tools"]
    assert error_of(house.http.get("/props?model=absent"), 404)["code"] == "model_not_found"


def test_openais_client_works_at_the_bare_address(house):
    bare = house.openai.with_options(base_url=house.url)
    assert bare.models.retrieve("talker") in bare.models.list().data
    chat = bare.chat.completions.create(model="talker", messages=QUESTION)
    assert chat.choices[0].message.content == SENTENCE
    assert bare.completions.create(**HELLO).choices[0].text == SENTENCE
    assert bare.responses.create(model="talker", input=ASK).output_text == SENTENCE
    assert bare.embeddings.create(model="embedder", input=ASK).data[0].embedding
    with pytest.raises(openai.BadRequestError, match="not a model for"):
        bare.audio.speech.create(model="talker", voice="alloy", input=ASK)


def test_reranking_and_health_answer_under_their_other_names(house):
    body = {"model": "reranker", "query": "Eggs", "documents": ["Lamp", "Eggs"]}
    for route in ("/v1/reranking", "/rerank", "/reranking"):
        assert len(house.http.post(route, json=body).json()["results"]) == 2
    assert house.http.get("/v1/health").json() == {"status": "ok"}
