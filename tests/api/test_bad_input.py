import json

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.core.json_depth import is_deeper_than
from tests.support.daemon import error_of

CHAT = {"model": "tiny", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}


@pytest.mark.parametrize(
    ("change", "param"),
    [
        ({"temperature": "hot"}, "temperature"),
        ({"temperature": "nan"}, "temperature"),
        ({"top_p": 1.5}, "top_p"),
        ({"mirostat": 3}, "mirostat"),
        ({"seed": 10**30}, "seed"),
        ({"max_tokens": -5}, "max_tokens"),
        ({"max_tokens": 1.5}, "max_tokens"),
        ({"stream": "maybe"}, "stream"),
        ({"model": 7}, "model"),
        ({"n": 0}, "n"),
        ({"n": 9}, "n"),
        ({"stop": [1]}, "stop[0]"),
        ({"stop": ["x"] * 65}, "stop"),
        ({"top_logprobs": 21}, "top_logprobs"),
        ({"logit_bias": {"cat": 1}}, "logit_bias"),
        ({"logit_bias": {"999999": 1}}, "logit_bias"),
        ({"keep_alive": "a while"}, "keep_alive"),
        ({"messages": None}, "messages"),
        ({"messages": []}, "messages"),
        ({"messages": [{"content": "Hi"}]}, "messages[0].role"),
        ({"messages": [{"role": "king", "content": "Hi"}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_wrong_value_names_its_field(shared, change, param):
    error = error_of(shared.http.post("/v1/chat/completions", json=CHAT | change), 400)
    assert (error["param"], error["type"]) == (param, "invalid_request_error")
    assert f"`{param}`" in error["message"]


@pytest.mark.parametrize("prompt", [[], [1, "a"], [-1], [10**6], [[1], [2**40]], {"a": 1}, None])
def test_a_wrong_prompt_names_its_field(shared, prompt):
    assert error_of(shared.complete("tiny", prompt), 400)["param"].startswith("prompt")


def test_detokenize_refuses_an_id_outside_the_vocabulary(shared):
    response = shared.http.post("/detokenize", json={"model": "gpt2", "tokens": [50257]})
    assert "0 to 50256" in error_of(response, 400)["message"]


def test_an_unknown_model_lists_the_installed_ones(shared):
    with pytest.raises(openai.NotFoundError) as refusal:
        shared.openai.chat.completions.create(**CHAT | {"model": "gpt-4o", "stream": True})
    assert refusal.value.code == "model_not_found"
    assert "'gpt-4o'" in refusal.value.message and "smol, gpt2, tiny" in refusal.value.message


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"model=x", b'{"model": "\xff"}', b'{"model": "\\ud80"}', b"\0\0\0"]
)
def test_a_body_that_is_no_json_object_is_refused(shared, body):
    response = shared.http.post("/v1/chat/completions", content=body)
    assert "The body" in error_of(response, 400)["message"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_read_however_it_is_saved_or_labelled(shared, encoding):
    body = json.dumps(CHAT | {"max_tokens": "2", "top_k": 5.0}, indent=1).replace("\n", "\r\n")
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    response = shared.http.post(
        "/v1/chat/completions", content=body.encode(encoding), headers=headers
    )
    assert response.json()["usage"]["completion_tokens"] == 2


@pytest.mark.parametrize(("depth", "status"), [(64, 200), (65, 400), (100_000, 400)])
def test_nesting_is_limited(shared, depth, status):
    body = json.dumps(CHAT)[:-1] + ', "hint": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"
    response = shared.http.post("/v1/chat/completions", content=body)
    assert response.status_code == status
    assert status == 200 or "more than 64 deep" in response.text


TEXT = st.text('[]{}"\\a', max_size=5)
DOCUMENTS = st.recursive(TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner))


def depth_of(value):
    if isinstance(value, str):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


@given(DOCUMENTS, st.integers(0, 5))
def test_depth_ignores_brackets_in_strings(document, limit):
    assert is_deeper_than(json.dumps(document).encode(), limit) == (depth_of(document) > limit)


@pytest.mark.parametrize("chunked", [False, True])
def test_the_body_is_limited(shared, chunked):
    body = b" " * 33_000_000
    response = shared.http.post("/v1/completions", content=iter([body]) if chunked else body)
    assert "32 MB" in error_of(response, 413)["message"]


def test_a_huge_prompt_is_refused_without_loading_the_model(shared):
    shared.admin.delete("/loaded/smol")
    huge = "All work and no play. " * 460_000
    messages = [{"role": "user", "content": huge}]
    for response in (
        shared.complete("smol", huge),
        shared.http.post("/v1/chat/completions", json={"model": "smol", "messages": messages}),
        shared.http.post("/tokenize", json={"model": "smol", "content": huge}),
    ):
        assert error_of(response, 400)["code"] == "context_length_exceeded"
    assert "smol" not in shared.loaded()


@pytest.mark.parametrize("filler", ["a", " ", "7", "\n", "é", "<|im_end|>"])
def test_one_long_run_is_refused_without_harming_the_worker(shared, filler):
    error = error_of(shared.complete("smol", filler * (600_000 // len(filler))), 400)
    assert error["code"] == "context_length_exceeded"


def test_unknown_routes_and_methods_answer_in_the_same_shape(shared):
    assert "/v1" in error_of(shared.http.post("/v2/chat/completions", json=CHAT), 404)["message"]
    assert "POST" in error_of(shared.http.get("/v1/chat/completions"), 405)["message"]
