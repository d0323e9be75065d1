"""What each dialect's caller asks of the prompt and the reply's length gets through."""

import pytest

from tests.api.test_dialects_agree import prompt_size
from tests.support.daemon import error_of
from tests.support.house import ASK, SENTENCE

CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"
USER, BEGUN = {"role": "user", "content": ASK}, {"role": "assistant", "content": "Well,"}
ASKED = f"<|im_start|>user\n{ASK}<|im_end|>\n<|im_start|>assistant\n"
OFF = f"{ASKED}<think></think>"
NEW_TURN = f"{ASKED}Well,<|im_end|>\n<|im_start|>assistant\n<think></think>"
BILLING = "x-anthropic-billing-header: cc_version=2.1.0.aaa; cc_entrypoint=cli; cch=7f3e9;"
BRIEF = f"<|im_start|>system\nBe brief.<|im_end|>\n{OFF}"


def blocks(*texts):
    return [{"type": "text", "text": text} for text in texts]


@pytest.mark.parametrize(
    ("route", "body", "prompt"),
    [
        (CHAT, {"messages": [USER, BEGUN]}, f"{OFF}Well,"),
        (CHAT, {"messages": [USER, BEGUN], "continue_final_message": True}, f"{OFF}Well,"),
        (CHAT, {"messages": [USER, BEGUN], "continue_final_message": False}, NEW_TURN),
        (CHAT, {"messages": [USER, BEGUN], "add_generation_prompt": True}, NEW_TURN),
        (MESSAGES, {"messages": [USER, BEGUN]}, f"{OFF}Well,"),
        ("/api/chat", {"messages": [USER, BEGUN], "stream": False}, f"{OFF}Well,"),
        ("/v1/responses", {"input": [USER, BEGUN]}, f"{OFF}Well,"),
        ("/v1/responses", {"input": [USER, BEGUN | {"status": "completed"}]}, NEW_TURN),
        (MESSAGES, {"system": blocks(BILLING, "Be brief."), "messages": [USER]}, BRIEF),
        (MESSAGES, {"system": blocks(BILLING), "messages": [USER]}, OFF),
        (CHAT, {"messages": [{"role": "system", "content": f"{BILLING}Be brief."}, USER]}, BRIEF),
        (CHAT, {"messages": [USER], "reasoning": {"effort": "high"}}, ASKED),
        (CHAT, {"messages": [USER], "reasoning": {"enabled": True}}, ASKED),
        (CHAT, {"messages": [USER], "reasoning": "on"}, ASKED),
        (CHAT, {"messages": [USER], "reasoning": {"exclude": True}}, OFF),
        (CHAT, {"messages": [USER], "reasoning": {"effort": "auto"}}, OFF),
        (CHAT, {"messages": [USER], "reasoning_effort": "low", "reasoning": False}, OFF),
    ],
)
def test_the_prompt_is_as_long_as_this_one(house, route, body, prompt):
    response = house.http.post(route, json={"model": "talker"} | body)
    assert SENTENCE in response.text
    assert prompt_size(response) == prompt_size(house.complete("talker", prompt))


def test_claude_codes_changing_stamp_leaves_the_cache_whole(house):
    for stamp in ("11aa1", "22bb2"):
        system = blocks(BILLING.replace("7f3e9", stamp), "Keep the workshop tidy. " * 20)
        reply = house.anthropic.messages.create(
            model="talker", max_tokens=1, system=system, messages=[USER]
        )
    assert reply.usage.input_tokens == 1 and reply.usage.cache_read_input_tokens > 400


def test_tokens_are_counted_as_they_would_be_read(house):
    body = {"model": "talker", "system": blocks(BILLING, "Be brief."), "messages": [USER, BEGUN]}
    counted = house.http.post(f"{MESSAGES}/count_tokens", json=body).json()
    assert counted == {"input_tokens": prompt_size(house.complete("talker", f"{BRIEF}Well,"))}
    messages = [{"role": "system", "content": f"{BILLING}Be brief."}, USER]
    shown = house.http.post("/apply-template", json={"model": "talker", "messages": messages})
    assert shown.json() == {"prompt": BRIEF}


def test_a_history_that_ends_in_a_call_can_be_counted(house):
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "find"}]}
    counts = [
        house.anthropic.messages.count_tokens(model="talker", messages=turns).input_tokens
        for turns in ([USER], [USER, call])
    ]
    assert counts[0] < counts[1]


def test_a_turn_that_cannot_be_continued_is_refused_to_one_who_insists(house):
    body = {"model": "talker", "messages": [USER, BEGUN], "continue_final_message": True}
    response = house.http.post(CHAT, json=body | {"response_format": {"type": "json_object"}})
    assert "cannot be continued" in error_of(response, 400)["message"]


@pytest.mark.parametrize(
    ("limits", "written"),
    [
        ({"n_predict": 3}, 3),
        ({"n_predict": 3, "max_tokens": 5}, 3),
        ({"n_predict": -1, "max_tokens": 5}, 5),
    ],
)
def test_n_predict_is_a_limit(house, limits, written):
    for route, asked in {CHAT: {"messages": [USER]}, "/v1/completions": {"prompt": ASK}}.items():
        reply = house.http.post(route, json={"model": "endless"} | asked | limits).json()
        assert reply["usage"]["completion_tokens"] == written
