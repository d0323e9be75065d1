"""A house in a running Home Assistant, with a conversation agent to speak to."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import msgspec

from bench.command.cases import Case, Fixtures, States
from bench.command.judge import Changes, Verdict, changes, judge
from bench.command.relay import Exchange, Relay
from bench.command.wire import serving
from bench.errors import BenchError
from bench.home_assistant.driver import HomeAssistant, install
from bench.servers.base import MODEL_NAME

MAX_TOKENS = 100

_AGENT_FORM = {
    "chat_model": MODEL_NAME,
    "llm_hass_api": ["assist"],
    "recommended": False,
    "max_tokens": MAX_TOKENS,
    "temperature": 0,
}
# The integration comes with a first agent, which has the recommended temperature.
_AGENT = f"conversation.{MODEL_NAME}_2"


class _Snapshot(msgspec.Struct):
    states: States
    devices: dict[str, str]


@dataclass(frozen=True)
class Outcome:
    sentence: str
    verdict: Verdict
    seconds: float
    speech: str
    # Home Assistant spoke an error of its own, for want of a usable reply.
    failed: bool
    changes: Changes
    exchange: Exchange


@dataclass(frozen=True)
class Home:
    assistant: HomeAssistant
    relay: Relay

    def say(self, case: Case, url: str) -> Outcome:
        """Sets the house up for the sentence, and lets the server at `url` answer it."""
        scene = case.scene
        setup = msgspec.to_builtins(scene.setup)
        before = msgspec.convert(self.assistant.post("/house", setup), _Snapshot)
        device = before.devices[scene.context_device] if scene.context_device else None
        exchange = self.relay.begin(url)
        started = perf_counter()
        answer = self.assistant.say(_AGENT, case.sentence, device=device)
        seconds = perf_counter() - started
        after = msgspec.convert(self.assistant.get("/house"), _Snapshot)
        verdict = judge(scene, before.states, after.states, exchange.calls, answer)
        changed = changes(before.states, after.states)
        return Outcome(
            case.sentence, verdict, seconds, answer.speech, answer.failed, changed, exchange
        )


@contextmanager
def furnished(fixtures: Fixtures, url: str, max_replies: int, scratch: Path) -> Iterator[Home]:
    """Home Assistant tries the server at `url` with a short question, which loads its model."""
    install()
    folder = Path(tempfile.mkdtemp(prefix="home-assistant-", dir=scratch))
    (folder / "house.json").write_bytes(msgspec.json.encode(fixtures))
    relay = Relay(url, max_replies)
    with serving(relay.answer) as address, HomeAssistant(folder) as assistant:
        assistant.add_integration("house")
        if assistant.get("/config/config_entries/entry?domain=house")[0]["state"] != "loaded":
            raise assistant.failure("could not furnish the house")
        forms = {"base_url": f"{address}/v1"}, {"chat_model": MODEL_NAME}
        entry = assistant.add_integration("llama_cpp", *forms)
        if failure := relay.exchange.failure:
            raise BenchError(f"The server failed Home Assistant's trial question: {failure}")
        assistant.add_to_entry(entry, "conversation", _AGENT_FORM)
        assistant.wait_for(_AGENT)
        yield Home(assistant, relay)
