"""A real Home Assistant is set up against the daemon, through its own forms, and used."""

import re

import pytest

from bench.home_assistant.driver import HomeAssistant, install
from tests.support import speech
from tests.support.daemon import eventually
from tests.support.parrot import TOOL_TEMPLATE, write_parrot

# The first run downloads Home Assistant, and may compile some of its dependencies.
pytestmark = [pytest.mark.apps, pytest.mark.timeout(1800)]

PORCH = """\
template:
  - light:
      - name: Porch light
        unique_id: porch
        turn_on: []
        turn_off: []
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    install()
    with HomeAssistant(tmp_path_factory.mktemp("home-assistant"), PORCH) as home:
        yield home
    assert not re.search(r"ERROR .*\[homeassistant\.\w|leave loopback", home.log), home.log


def say(home, *words):
    """The spoken answer, and the id under which the conversation goes on."""
    answer = home.say(*words)
    assert not answer.failed, answer
    return answer.speech, answer.conversation


@pytest.fixture(scope="module")
def entry(home, house):
    return home.add_integration("ollama", {"url": house.url})


@pytest.fixture
def add(home, entry):
    """Add an agent or a task with what its form suggests, and return the new entity."""

    def add(kind, name, **fields):
        form = {"name": name, "model": "smol:latest", "num_ctx": 8192, "max_history": 20}
        home.add_to_entry(entry, kind, form | {"keep_alive": -1, "think": False} | fields)
        return home.wait_for(f"{kind.removesuffix('_data')}.{name}")

    return add


def test_a_conversation_remembers_its_earlier_turns(home, add):
    agent = add("conversation", "talker", prompt="Answer in one short sentence.")
    answer, conversation = say(home, agent, "What is the capital of France?")
    assert "Paris" in answer
    say(home, agent, "My dog is called Biscuit.", conversation)
    answer, _ = say(home, agent, "What is my dog called?", conversation)
    assert "Biscuit" in answer


def test_the_tools_and_devices_are_read_once_for_all_conversations(home, house, add):
    agent = add("conversation", "butler", llm_hass_api=["assist"])
    for question in ("What is the capital of France?", "What is the capital of Italy?"):
        assert say(home, agent, question)[0]

    def reused_nearly_all():
        prompt, cached = re.findall(r"tokens=(\d+)\+\d+ cached=(\d+)", house.log)[-1]
        return int(cached) > max(800, int(prompt) - 20)

    eventually(reused_nearly_all)


def test_an_ai_task_returns_data_that_fits_its_structure(home, add):
    structure = {
        "room": {"required": True, "selector": {"select": {"options": ["attic", "cellar"]}}},
        "buckets": {"required": True, "selector": {"number": {"min": 1, "max": 9}}},
        "urgent": {"required": True, "selector": {"boolean": {}}},
    }
    task = {
        "entity_id": add("ai_task_data", "clerk"),
        "task_name": "Leak",
        "instructions": "Water is rising in the cellar. Fill in the report.",
        "structure": structure,
    }
    result = home.post("/services/ai_task/generate_data?return_response", task)
    data = result["service_response"]["data"]
    assert data.keys() == structure.keys()
    assert data["room"] in ("attic", "cellar")
    assert 1 <= data["buckets"] <= 9
    assert isinstance(data["urgent"], bool)


def test_a_name_typed_without_its_tag_is_pulled_at_once(home, add):
    agent = add("conversation", "untagged", model="smol")
    assert "Paris" in say(home, agent, "What is the capital of France?")[0]


def test_the_llama_cpp_integration_streams_a_conversation(home, house):
    home.add_integration("llama_cpp", {"base_url": f"{house.url}/v1"}, {"chat_model": "smol"})
    answer, _ = say(home, home.wait_for("conversation.smol"), "What is the capital of France?")
    assert "Paris" in answer


@pytest.mark.parametrize("integration", ["ollama", "llama_cpp"])
def test_a_tool_call_switches_the_light_and_is_followed_by_speech(
    home, daemon, tmp_path, integration
):
    agent = switching_agent(home, daemon, tmp_path, integration, integration, "It is on.")
    answer, _ = say(home, agent, "Let there be light.")
    assert (answer, home.states()["light.porch_light"]) == ("It is on.", "on")


def test_a_spoken_command_switches_the_light_and_gets_a_spoken_answer(home, daemon, tmp_path):
    speech.equip(daemon)
    agent = switching_agent(home, daemon, tmp_path, "ollama", "voice", "The light is shining now.")
    samples = speech.said(daemon, "Please turn on the light by the door.") + speech.silence(2)
    eventually(lambda: "Wyoming answers" in daemon.log)
    home.add_integration("wyoming", {"host": "127.0.0.1", "port": daemon.wyoming_port})
    pipeline = {
        "name": "Rockling",
        "language": "en",
        "wake_word_entity": None,
        "wake_word_id": None,
        "conversation_engine": agent,
        "conversation_language": "en",
        "stt_engine": home.wait_for("stt.rockling"),
        "stt_language": "en",
        "tts_engine": home.wait_for("tts.rockling"),
        "tts_language": "en-US",
        "tts_voice": speech.VOICE,
    }
    events, answer = home.assist(pipeline, samples, 24_000)

    assert "light" in speech.words_of(events["stt-end"]["stt_output"]["text"])
    assert home.states()["light.porch_light"] == "on"
    heard = daemon.openai.audio.transcriptions.create(file=answer, model="whisper-1", language="en")
    assert "shining" in speech.words_of(heard.text)


def switching_agent(home, daemon, tmp_path, integration, name, answer):
    """SmolLM2 cannot be trusted to choose a tool, so a model that recites one does it here."""
    call = '{"name": "intent__HassTurnOn", "arguments": {"name": "Porch light"}}'
    # From its start the script stops at the cue; after a user's turn it goes on from there.
    script = [answer, "<cue>", f"<tool_call>\n{call}\n</tool_call>"]
    template = TOOL_TEMPLATE + "{% if messages[-1].role == 'user' %}<cue>{% endif %}"
    model = write_parrot(tmp_path / "parrot.gguf", script, template=template, context=16384)
    daemon.add(name, model, stop=["<cue>"], context=16384)
    if integration == "ollama":
        entry = home.add_integration("ollama", {"url": daemon.url})
        form = {"name": name, "model": f"{name}:latest", "llm_hass_api": ["assist"]}
        home.add_to_entry(entry, "conversation", form)
    else:
        home.add_integration("llama_cpp", {"base_url": f"{daemon.url}/v1"}, {"chat_model": name})
    home.post("/services/light/turn_off", {"entity_id": "light.porch_light"})
    assert home.states()["light.porch_light"] == "off"
    return home.wait_for(f"conversation.{name}")
