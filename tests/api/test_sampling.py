import pytest

PROMPT = "The cat sat on the mat. The cat sat on the mat. The cat sat on the"
UNCUT = {"top_k": 0, "top_p": 1, "min_p": 0}


@pytest.fixture
def write(shared):
    return lambda **fields: shared.text("gpt2", PROMPT, **{"max_tokens": 16} | fields)


@pytest.mark.parametrize("mirostat", [0, 1, 2])
def test_a_seed_repeats_a_sample_and_another_changes_it(write, mirostat):
    fields = UNCUT | {"temperature": 2, "mirostat": mirostat}
    assert write(seed=1, **fields) == write(seed=1, **fields) != write(seed=2, **fields)
    assert write(**fields) != write(**fields)


@pytest.mark.parametrize(
    "narrowing",
    [
        {"top_k": 1},
        {"top_p": 0},
        {"min_p": 1},
        {"temperature": 1e-30},
        {"mirostat": 2, "mirostat_tau": 0, "mirostat_eta": 0},
    ],
    ids=str,
)
def test_each_cut_off_can_narrow_a_hot_sample_to_the_greedy_one(write, narrowing):
    hot = UNCUT | {"temperature": 3, "seed": 1}
    assert write(**hot) != write()
    assert write(**hot | narrowing) == write()


def test_typical_p_leaves_one_token_when_tiny(write):
    hot = UNCUT | {"temperature": 3}
    assert write(**hot, typical_p=0, seed=1) == write(**hot, typical_p=0, seed=2)


def test_the_repeat_penalty_looks_back_as_far_as_its_window(write):
    assert write(max_tokens=1) == " mat"
    assert write(max_tokens=1, repeat_penalty=10, repeat_last_n=3) == " mat"
    assert write(max_tokens=1, repeat_penalty=10) != " mat"
    assert write(max_tokens=1, repeat_penalty=10, repeat_last_n=-1) != " mat"


@pytest.mark.parametrize("penalty", ["frequency_penalty", "presence_penalty"])
def test_openais_penalties_count_only_the_reply(shared, penalty):
    plain, penalised = (shared.text("tiny", max_tokens=200, **{penalty: x}) for x in (-2, 2))
    assert plain[0] == penalised[0]
    assert len(set(plain)) < len(set(penalised))


def test_logit_bias_forces_and_bans(write):
    assert write(max_tokens=2, logit_bias={"3290": 100}) == " dog dog"
    assert write(max_tokens=1, logit_bias={"2603": -100}) != " mat"


def test_ignore_eos_writes_past_the_end_token(shared):
    ending = {"logit_bias": {"50256": 100}, "max_tokens": 5}
    assert shared.complete("gpt2", **ending).json()["choices"][0]["finish_reason"] == "stop"
    assert (
        shared.complete("gpt2", ignore_eos=True, **ending).json()["usage"]["completion_tokens"] == 5
    )


def test_special_tokens_are_skipped_unless_asked_for_or_stopped_at(shared):
    fields = {"logit_bias": {"1": 100}, "max_tokens": 2}
    assert shared.text("smol", **fields) == ""
    assert shared.text("smol", skip_special_tokens=False, **fields) == "<|im_start|>" * 2
    stopped = shared.complete("smol", stop="<|im_start|>", **fields).json()["choices"][0]
    assert (stopped["text"], stopped["finish_reason"]) == ("", "stop")


@pytest.mark.parametrize("mirostat", [0, 1, 2])
@pytest.mark.parametrize("extreme", [0, 100])
def test_extreme_values_do_not_crash_the_worker(shared, mirostat, extreme):
    fields = {"mirostat_tau": extreme, "mirostat_eta": extreme / 10, "temperature": extreme or 1e-5}
    fields |= {"repeat_penalty": 0.01, "typical_p": extreme / 100, "seed": -(2**63)}
    assert shared.complete("tiny", mirostat=mirostat, max_tokens=64, **fields).is_success
