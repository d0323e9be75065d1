"""Prompts that overflow the context, and prompts that take long to read."""

import pytest

from tests.support.daemon import Daemon, error_of

SYSTEM = {"role": "system", "content": "Be brief."}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, tiny_file, endless_file):
    with Daemon(tmp_path_factory.mktemp("long")) as daemon:
        daemon.add("strict", tiny_file)
        daemon.add("trims", tiny_file, overflow="trim")
        daemon.add("endless", endless_file, context=200_000, threads=1)
        yield daemon


def turns(first, last):
    """Earlier turns of about 100 tokens each, and then a question."""
    pairs = [(("user", f"{n}" * 40), ("assistant", "~" * 40)) for n in range(first, last)]
    earlier = [{"role": role, "content": text} for pair in pairs for role, text in pair]
    return [SYSTEM, *earlier, {"role": "user", "content": "Well?"}]


def chat(daemon, model, messages):
    body = {"model": model, "messages": messages, "max_tokens": 8, "temperature": 0}
    return daemon.http.post("/v1/chat/completions", json=body)


def test_a_long_chat_is_refused_by_default(daemon):
    assert error_of(chat(daemon, "strict", turns(0, 9)), 400)["code"] == "context_length_exceeded"


def test_trimming_drops_the_fewest_whole_turns_and_says_so(daemon):
    trimmed = chat(daemon, "trims", turns(0, 9))
    dropped = int(trimmed.headers["x-rockling-trimmed"].removesuffix(" turns"))
    kept = chat(daemon, "strict", turns(dropped, 9)).json()
    assert trimmed.json()["choices"] == kept["choices"]
    assert 400 < trimmed.json()["usage"]["prompt_tokens"] == kept["usage"]["prompt_tokens"] <= 504
    assert f"trimmed={dropped}" in daemon.log
    assert "x-rockling-trimmed" not in chat(daemon, "trims", turns(0, 2)).headers


def test_the_last_turn_is_never_cut(daemon):
    messages = [*turns(0, 2)[:-1], {"role": "user", "content": "~" * 600}]
    assert error_of(chat(daemon, "trims", messages), 400)["code"] == "context_length_exceeded"


@pytest.mark.parametrize("as_ids", [False, True])
def test_a_plain_prompt_keeps_its_start_and_its_end(daemon, as_ids):
    text = "12345" + "~" * 900 + "678"
    prompt = list(text.encode()) if as_ids else text
    response = daemon.complete("trims", prompt, n_keep=5)
    size = response.json()["usage"]["prompt_tokens"]
    assert response.headers["x-rockling-trimmed"] == f"{len(text) - size} tokens"
    assert response.json()["choices"][0]["text"] == daemon.text(
        "strict", text[:5] + text[5 - size :]
    )


def test_a_stream_that_has_to_wait_sends_heartbeats_and_listings_answer(daemon):
    with daemon.endless("endless") as waiting, daemon.frozen("endless"):
        assert ": working" in waiting.response.iter_lines()
        assert daemon.http.get("/v1/models").is_success


def test_more_turns_than_tokens_are_refused_as_too_long(daemon):
    messages = [{"role": "user", "content": ""}] * 513
    assert "at least 513" in error_of(chat(daemon, "strict", messages), 400)["message"]
