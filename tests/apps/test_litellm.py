"""Real LiteLLM, on which many agents rest, has to know an overflow from other refusals."""

import json
import subprocess

import pytest

from bench.processes import environment_with
from tests.apps.environments import LEFT_LOOPBACK, python_with

pytestmark = [pytest.mark.apps, pytest.mark.timeout(1800)]

# Or it would fetch these tables as it starts.
OFFLINE = dict.fromkeys(
    ("LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"), "True"
)
PROVIDERS = {"openai": "/v1", "hosted_vllm": "/v1", "anthropic": "", "ollama_chat": ""}

SCRIPT = """if True:
    import json, sys, litellm
    litellm.telemetry, litellm.suppress_debug_info = False, True

    def outcome(provider, address, text, stream=False):
        asked = {"model": f"{provider}/smol", "api_base": address, "api_key": "none"}
        asked["messages"] = [{"role": "user", "content": text}]
        try:
            reply = litellm.completion(**asked, max_tokens=16, stream=stream)
            return str(list(reply)) if stream else reply.choices[0].message.content
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    json.dump({
        provider: {
            "short": outcome(provider, address, "What is the capital of France?"),
            "long": outcome(provider, address, "Eggs. " * 9000),
            "long stream": outcome(provider, address, "Eggs. " * 9000, stream=True),
        }
        for provider, address in json.loads(sys.argv[1]).items()
    }, sys.stdout)
"""


@pytest.fixture(scope="module")
def outcomes(house, tmp_path_factory):
    addresses = {provider: house.url + path for provider, path in PROVIDERS.items()}
    ended = subprocess.run(
        [*python_with("litellm", "1.115.1"), SCRIPT, json.dumps(addresses)],
        env=environment_with(OFFLINE),
        cwd=tmp_path_factory.mktemp("litellm"),
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0 and LEFT_LOOPBACK not in ended.stderr, ended.stderr
    return json.loads(ended.stdout)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_question_is_answered(outcomes, provider):
    assert "Paris" in outcomes[provider]["short"]


@pytest.mark.parametrize("case", ["long", "long stream"])
@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_overflow_is_known_as_one_except_through_ollama(outcomes, provider, case):
    # For Ollama it knows no words that mean an overflow.
    expected = "BadRequestError" if provider == "ollama_chat" else "ContextWindowExceededError"
    assert outcomes[provider][case].startswith(expected)
    assert "rockling set MODEL context=N" in outcomes[provider][case]
