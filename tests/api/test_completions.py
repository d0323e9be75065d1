import pytest

from tests.support.daemon import error_of

STORY = "Once upon a time there was a"


def complete(daemon, prompt=STORY, **fields):
    fields = {"model": "gpt2", "temperature": 0, "max_tokens": 12} | fields
    return daemon.openai.completions.create(prompt=prompt, **fields)


def streamed(daemon, **fields):
    return "".join(chunk.choices[0].text for chunk in complete(daemon, stream=True, **fields))


def tokenize(daemon, text, **fields):
    body = {"model": "gpt2", "content": text} | fields
    return daemon.openai.post(f"{daemon.url}/tokenize", body=body, cast_to=object)["tokens"]


def test_text_and_its_token_ids_continue_alike(shared):
    ids = tokenize(shared, STORY)
    assert ids == [7454, 2402, 257, 640, 612, 373, 257]
    assert complete(shared, ids).choices[0].text == complete(shared).choices[0].text


@pytest.mark.parametrize(
    "text", ["naïve 日本語 🙂 , it 's\r\n\x00", "<|endoftext|>a", "\ufdd0<", ""]
)
def test_detokenize_undoes_tokenize(shared, text):
    body = {"model": "gpt2", "tokens": tokenize(shared, text)}
    answer = shared.openai.post(f"{shared.url}/detokenize", body=body, cast_to=object)
    assert answer == {"content": text}


def test_tokenize_shows_pieces_and_takes_control_tokens_as_such(shared):
    assert tokenize(shared, "<|endoftext|>🙂", with_pieces=True) == [
        {"id": 50256, "piece": "<|endoftext|>"},
        {"id": 8582, "piece": [0xF0, 0x9F]},
        {"id": 25081, "piece": [0x99, 0x82]},
    ]


def test_a_list_of_prompts_answers_in_order(shared):
    prompts = ["One, two, three,", "The sun is"]
    alone = [complete(shared, prompt, max_tokens=3) for prompt in prompts]
    together = complete(shared, prompts, n=2, max_tokens=3)
    assert [c.text for c in together.choices] == [
        r.choices[0].text for r in alone for _ in range(2)
    ]
    assert together.usage.prompt_tokens == sum(reply.usage.prompt_tokens for reply in alone)
    by_ids = complete(shared, [tokenize(shared, prompt) for prompt in prompts], max_tokens=3)
    assert [c.text for c in by_ids.choices] == [r.choices[0].text for r in alone]


def test_echo_puts_the_prompt_first(shared):
    expected = STORY + complete(shared).choices[0].text
    assert complete(shared, echo=True).choices[0].text == expected
    assert complete(shared, tokenize(shared, STORY), echo=True).choices[0].text == expected
    assert streamed(shared, echo=True) == expected


def test_echo_scores_a_prompt_as_generating_it_does(shared):
    long_story = "It rained. " * 60 + STORY  # Longer than one batch.
    written = complete(shared, long_story, logprobs=1).choices[0]
    scored = complete(shared, long_story + written.text, echo=True, logprobs=1, max_tokens=0)
    logprobs = scored.choices[0].logprobs
    assert scored.usage.completion_tokens == 0
    assert logprobs.token_logprobs[0] is None
    assert len(logprobs.tokens) == scored.usage.prompt_tokens
    assert logprobs.token_logprobs[-12:] == pytest.approx(written.logprobs.token_logprobs, abs=0.1)
    assert logprobs.text_offset[-12] == len(long_story)


def test_a_stop_string_across_tokens_ends_the_reply(shared):
    whole = complete(shared, logprobs=0).choices[0]
    border = len("".join(whole.logprobs.tokens[:4]))
    stop = whole.text[border - 2 : border + 2]
    reply = complete(shared, stop=["never", stop])
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == (
        whole.text[: border - 2],
        "stop",
    )
    assert reply.usage.completion_tokens == 5
    assert streamed(shared, stop=stop) == reply.choices[0].text


def test_a_character_split_over_tokens_arrives_whole(shared):
    # Only the two halves of the emoji may be chosen.
    fields = {"logit_bias": {"8582": 100, "25081": 100}, "max_tokens": 6}
    assert streamed(shared, prompt="🙂🙂🙂🙂🙂🙂", **fields) == "🙂🙂🙂"
    assert streamed(shared, prompt="🙂🙂🙂🙂🙂🙂", **fields | {"max_tokens": 3}) == "🙂"


def test_an_output_limit_that_cannot_fit_is_lowered(shared):
    reply = complete(shared, [65] * 500, model="tiny", max_tokens=4000)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (12, "length")


def test_an_empty_prompt_starts_from_nothing(shared):
    assert complete(shared, "").usage.prompt_tokens == 1


@pytest.mark.parametrize("prompt", ["~" * 512, [65] * 512])
def test_a_prompt_that_cannot_fit_is_refused_with_both_sizes(shared, prompt):
    error = error_of(shared.complete("tiny", prompt, stream=True), 400)
    assert error["code"] == "context_length_exceeded"
    assert "has 512 tokens" in error["message"] and "length is 512" in error["message"]
    assert "context=" in error["message"]
