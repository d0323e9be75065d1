"""Requests of the kinds that home apps send, oddities included, read as each app reads them."""

import base64
import io
import json
import re
from datetime import datetime

import jsonschema
import numpy as np
import pytest
from PIL import Image

from tests.support.daemon import error_of
from tests.support.ollama_wire import reply_lines

QUESTION = "What is the capital of France?"
INVOICE = "File this: Invoice 88 from Hobb's Garage, for two tyres."
FILING = {
    "title": "Filing",
    "type": "object",
    "properties": {
        "title": {"title": "Title", "type": "string", "maxLength": 20},
        "paid": {"title": "Paid", "type": "boolean"},
    },
    "required": ["title"],
}
TAGS = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {"tags": {"type": "array", "items": {"enum": ["food", "cars"]}, "maxItems": 2}},
    "required": ["tags"],
    "additionalProperties": False,
}


def user(text):
    return {"role": "user", "content": text}


def tool(name, properties, **rest):
    parameters = {"type": "object", "properties": properties} | rest
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


@pytest.fixture
def post(house):
    def post(path, model="smol", headers=None, status=200, **body):
        response = house.http.post(path, json={"model": model} | body, headers=headers)
        assert response.status_code == status, response.text
        return response

    return post


def said(response):
    return "".join(
        line["message"]["content"] if "message" in line else line["response"]
        for line in reply_lines(response)
    )


def chunks(response):
    *events, last = re.findall(r"^data: (.*)\n\n", response.text, re.MULTILINE)
    assert last == "[DONE]"
    return [json.loads(event) for event in events]


class TestHomeAssistant:
    SYSTEM = {"role": "system", "content": "You run a flat. Devices:\n- names: Desk fan"}
    FIELDS = {
        "options": {"num_ctx": 8192.0},
        "keep_alive": -1.0,
        "think": False,
        "tools": [tool("llm__GetDateTime", {}), tool("fan__Set", {"name": {}, "speed": {}})],
    }
    CALL = {"function": {"name": "fan__Set", "arguments": {"speed": 2}}}
    RESULT = {"role": "tool", "content": '{"data": {}, "error": false}'}

    def test_listed_names_have_tags_and_pull_at_once(self, house, post):
        models = house.http.get("/api/tags").json()["models"]
        assert {model["model"] for model in models} == {"smol:latest", "minilm:latest"}
        for model in models:
            assert model["name"] == model["model"] and datetime.fromisoformat(model["modified_at"])
            pulled = post("/api/pull", model["model"], insecure=False, stream=False)
            assert pulled.json() == {"status": "success"}

    @pytest.mark.parametrize(
        "turns",
        [
            [user("Fan on.")],
            [user("Fan on."), {"role": "assistant", "tool_calls": [CALL]}, RESULT],
            [RESULT, user("Thanks."), user("Slower.")],
        ],
        ids=["command", "result without an id", "history cut after the call"],
    )
    def test_a_voice_turn_gives_speech_or_an_offered_call(self, post, turns):
        response = post("/api/chat", messages=[self.SYSTEM, *turns], **self.FIELDS)
        calls = [
            call for line in reply_lines(response) for call in line["message"].get("tool_calls", [])
        ]
        assert calls or said(response).strip()
        assert "tool_call" not in said(response)
        for call in calls:
            assert call["function"]["name"] in ("llm__GetDateTime", "fan__Set")
            assert isinstance(call["function"]["arguments"], dict)

    def test_an_ai_task_gets_bare_json(self, post):
        properties = {
            "day": {"type": "string", "format": "date"},
            "light": {"type": "string", "format": "entity_id", "enum": ["light.desk"]},
            "who": {"type": "array", "items": {"enum": ["Ada", "Bo"]}, "uniqueItems": True},
        }
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        response = post(
            "/api/chat", messages=[user("Plan a chore.")], tools=[], format=schema, keep_alive="60s"
        )
        data = json.loads(said(response))
        jsonschema.validate(data, schema)
        assert datetime.fromisoformat(data["day"])

    def test_the_openai_trial_may_end_inside_a_call(self, post):
        body = {"messages": [user(QUESTION)], "tools": [tool("nothing", {})], "max_tokens": 3}
        assert post("/v1/chat/completions", **body).json()["usage"]["completion_tokens"] <= 3
        last = chunks(post("/v1/chat/completions", stream=True, tool_choice="required", **body))[-1]
        assert last["choices"][0]["finish_reason"] == "length"

    def test_a_streamed_call_follows_the_role_and_fits_a_loose_schema(self, post):
        span = {"anyOf": [{"enum": ["short"]}, {"type": "integer", "minimum": 1, "maximum": 9}]}
        either = [{"required": ["hours"]}, {"required": ["minutes"]}]
        timer = tool("timer", {"hours": span, "minutes": span}, anyOf=either)
        timer["function"]["parameters"]["additionalProperties"] = False
        response = post(
            "/v1/chat/completions",
            headers={"Authorization": "Bearer dummy"},
            messages=[user("Time five minutes.")],
            tools=[timer],
            tool_choice="required",
            parallel_tool_calls=False,
            stream=True,
            user="01CONVERSATION",
        )
        first, *choices = (chunk["choices"][0] for chunk in chunks(response))
        assert first["delta"]["role"] == "assistant" and "tool_calls" not in first["delta"]
        pieces = [piece for choice in choices for piece in choice["delta"].get("tool_calls", [])]
        assert pieces[0]["id"] and pieces[0]["function"]["name"] == "timer"
        assert {piece["index"] for piece in pieces} == {0}
        arguments = json.loads("".join(piece["function"]["arguments"] for piece in pieces))
        jsonschema.validate(arguments, timer["function"]["parameters"])
        assert choices[-1]["finish_reason"] == "tool_calls"

    def test_an_embedder_refuses_to_chat_before_the_stream_begins(self, post):
        refusal = post("/api/chat", "minilm", status=400, messages=[user("Hello")], stream=True)
        assert "embed" in refusal.json()["error"]


class TestOpenWebUI:
    def test_the_version_is_made_of_integers(self, house):
        assert re.fullmatch(r"\d+(\.\d+)+(-.+)?", house.http.get("/api/version").json()["version"])

    def test_a_chat_with_its_own_shapes_ends_with_numbers(self, post):
        call = {"index": 0, "id": "c1", "function": {"name": "search", "arguments": {}}}
        messages = [
            user("Any post today?"),
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c1", "content": "One parcel."},
        ]
        response = post(
            "/api/chat", system="Be brief.", messages=messages, options={"num_predict": 4}
        )
        last = reply_lines(response)[-1]
        assert last["done_reason"] in ("stop", "length")
        for name in ("prompt_eval_count", "eval_count", "total_duration", "eval_duration"):
            assert isinstance(last[name], int) and last[name] > 0

    def test_a_model_kept_for_ever_has_an_expiry_and_can_be_unloaded(self, house, post):
        def expiries():
            loaded = house.http.get("/api/ps").json()["models"]
            return {each["model"]: datetime.fromisoformat(each["expires_at"]) for each in loaded}

        assert post("/api/generate", keep_alive=-1).json()["done_reason"] == "load"
        house.text("smol", max_tokens=1)  # Another app, which names no `keep_alive`.
        assert expiries()["smol:latest"].year > datetime.now().year + 1
        assert post("/api/generate", prompt="", keep_alive=0).json()["done_reason"] == "unload"
        assert "smol:latest" not in expiries()

    def test_pulling_an_installed_model_streams_success(self, post):
        progress = post("/api/pull", insecure=True).text.splitlines()
        assert json.loads(progress[-1]) == {"status": "success"}

    def test_a_chunk_gives_a_vector_of_unit_length(self, post):
        response = post("/api/embed", "minilm", input=["The fuse box is upstairs."], truncate=True)
        (vector,) = response.json()["embeddings"]
        assert np.linalg.norm(vector) == pytest.approx(1, abs=1e-4)


class TestPaperless:
    def test_a_pydantic_schema_keeps_its_property_named_title(self, post):
        options = {"temperature": None, "num_ctx": 8192}
        response = post(
            "/api/chat", messages=[user(INVOICE)], format=FILING, options=options, stream=False
        )
        jsonschema.validate(json.loads(response.json()["message"]["content"]), FILING)

    def test_a_required_tool_is_always_called(self, post):
        filing = {"type": "function", "function": {"name": "Filing", "parameters": FILING}}
        response = post(
            "/v1/chat/completions", messages=[user(INVOICE)], tools=[filing], tool_choice="required"
        )
        call = response.json()["choices"][0]["message"]["tool_calls"][0]["function"]
        assert call["name"] == "Filing"
        jsonschema.validate(json.loads(call["arguments"]), FILING)

    def test_a_chunk_beyond_the_window_is_cut(self, post):
        response = post("/api/embed", "minilm", input="tyre " * 1024, options={"num_ctx": 8192})
        assert np.shape(response.json()["embeddings"]) == (1, 384)

    def test_paperless_gpt_gets_a_stream_of_bare_text(self, post):
        options = {"temperature": 0, "think": False}
        response = post("/api/chat", messages=[user(QUESTION)], format="", options=options)
        assert said(response).startswith("The capital of France is Paris")


class TestKarakeep:
    def test_its_own_context_and_limit_neither_refuse_nor_reload(self, house, post):
        post("/api/generate")
        worker = house.worker("smol")
        # Longer than the `num_ctx` that it names.
        options = {"num_ctx": 16, "num_predict": 8192}
        response = post(
            "/api/generate", prompt="Tag: soup.", format=TAGS, options=options, keep_alive="-1"
        )
        jsonschema.validate(json.loads(said(response)), TAGS)
        assert house.worker("smol") == worker

    def test_a_strict_schema_comes_with_hints(self, post):
        schema = {"name": "schema", "strict": True, "schema": TAGS}
        response = post(
            "/v1/chat/completions",
            headers={"X-Title": "Karakeep"},
            messages=[user("Tag: soup.")],
            response_format={"type": "json_schema", "json_schema": schema},
            max_completion_tokens=2048,
            reasoning_effort="low",
            service_tier="flex",
        )
        jsonschema.validate(json.loads(response.json()["choices"][0]["message"]["content"]), TAGS)


class TestFrigate:
    def test_either_api_tells_the_context(self, house, post):
        shown = post("/api/show").json()
        assert shown["model_info"]["llama.context_length"] == 8192
        assert {"completion", "tools"} <= set(shown["capabilities"])
        assert "vision" not in shown["capabilities"]
        first = house.http.get("/v1/models").json()["data"][0]
        assert (first["id"], first["max_model_len"]) == ("smol", 8192)

    def test_a_frame_is_never_dropped_in_silence(self, post):
        frame = io.BytesIO()
        Image.new("RGB", (16, 16)).save(frame, "JPEG")
        encoded = base64.b64encode(frame.getvalue()).decode()
        refusal = post("/api/generate", status=400, prompt="Who?", images=[encoded], stream=False)
        assert "image" in refusal.json()["error"]
        image = {"url": f"data:image/jpeg;base64,{encoded}", "detail": "low"}
        parts = [{"type": "text", "text": "Who?"}, {"type": "image_url", "image_url": image}]
        refusal = post("/v1/chat/completions", status=400, messages=[user(parts)])
        assert "image" in error_of(refusal, 400)["message"]

    def test_a_review_fits_its_schema_and_is_followed_by_usage(self, post):
        properties = {
            "scene": {"type": "string", "minLength": 5, "maxLength": 20},
            "threat": {"type": "integer", "minimum": 0, "maximum": 2},
            "concern": {"anyOf": [{"enum": ["fire"]}, {"type": "null"}]},
        }
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        response = post(
            "/v1/chat/completions",
            messages=[user("A van parks.")],
            response_format={"type": "json_schema", "json_schema": {"name": "r", "schema": schema}},
            chat_template_kwargs={"enable_thinking": False},
            stream=True,
            stream_options={"include_usage": True},
        )
        *pieces, last = chunks(response)
        text = "".join(piece["choices"][0]["delta"].get("content") or "" for piece in pieces)
        jsonschema.validate(json.loads(text), schema)
        assert last["choices"] == [] and last["usage"]["completion_tokens"] > 0


class TestN8n:
    def test_an_empty_key_passes_the_credential_test(self, house):
        assert house.http.get("/api/tags", headers={"Authorization": "Bearer"}).is_success

    def test_the_responses_api_answers(self, post):
        turns = [{"type": "message", "role": "user", "content": QUESTION}]
        (message,) = post("/v1/responses", input=turns, text={}, stream=False).json()["output"]
        assert message["content"][0]["type"] == "output_text"
        assert "Paris" in message["content"][0]["text"]

    def test_base64_vectors_are_the_floats(self, post):
        packed, floats = (
            post("/v1/embeddings", "minilm", input=["Hello"], encoding_format=encoding).json()
            for encoding in ("base64", "float")
        )
        unpacked = np.frombuffer(base64.b64decode(packed["data"][0]["embedding"]), "<f4")
        assert np.allclose(unpacked, floats["data"][0]["embedding"], atol=1e-6)

    def test_langchains_token_ids_are_refused_with_the_switch_to_turn_off(self, post):
        refusal = post("/v1/embeddings", "minilm", status=400, input=[[9906, 1917]])
        assert "check_embedding_ctx_length" in error_of(refusal, 400)["message"]


class TestContinue:
    def test_the_probe_names_the_model_by_name(self, house):
        shown = house.http.post("/api/show", json={"name": "smol"}).json()
        assert re.search(r"^num_ctx +8192$", shown["parameters"], re.MULTILINE)

    def test_a_raw_completion_is_the_plain_one_up_to_its_stop(self, house, post):
        prompt = "def double(x):\n    return"
        options = {"num_predict": 12, "stop": ["\n"]}
        response = post("/api/generate", prompt=prompt, raw=True, options=options, keep_alive=1800)
        assert said(response) == house.text("smol", prompt, max_tokens=12).split("\n")[0] != ""

    def test_a_chat_has_desktop_options_and_a_late_system_message(self, post):
        messages = [
            user("Hello"),
            {"role": "assistant", "content": "Hello."},
            {"role": "system", "content": "Be brief."},
            user(QUESTION),
        ]
        options = {"num_predict": 4096, "num_gpu": 99, "use_mmap": True, "stop": ["."]}
        assert "Paris" in said(post("/api/chat", messages=messages, options=options))

    def test_sixty_four_chunks_keep_their_order(self, post):
        texts = [f"line {number}" for number in range(64)]
        vectors = np.array(post("/api/embed", "minilm", input=texts).json()["embeddings"])
        (alone,) = post("/api/embed", "minilm", input=texts[41]).json()["embeddings"]
        assert np.argmax(vectors @ alone) == 41
