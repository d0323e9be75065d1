"""The voice-command benchmark, with scripted models, through a real Home Assistant."""

import json
import shutil
import subprocess
import sys

import pytest
from msgspec.structs import replace

from bench.command.cases import BUILT_IN, Case, Scene, read_houses
from bench.command.home import furnished
from bench.command.recordings import Script
from bench.command.wire import Call, serving
from bench.servers.base import MODEL_NAME
from bench.servers.llama_server import llama_cpp_sources
from tests.support import hub
from tests.support.parrot import TOOL_TEMPLATE, write_parrot

pytestmark = [pytest.mark.apps, pytest.mark.timeout(1800)]

[FLAT] = read_houses(BUILT_IN)


def does(tool, **arguments):
    return Script([[Call(tool, arguments)]])


def tells(words):
    return Script([[Call("GetLiveContext", {})]], words)


# One for each of the flat's sentences, in their order.
SOLUTIONS = [
    does("HassTurnOn", name="Desk Lamp"),
    does("HassTurnOff", name="Coffee Maker"),
    does("HassTurnOff", area="Living Room", domain=["light"]),
    does("HassLightSet", name="Floor Lamp", brightness=40),
    does("HassMediaPause", name="TV"),
    does("HassTurnOn", name="Extractor Fan"),
    does("HassTurnOff", name="Kitchen Blinds"),
    does("HassTurnOn", name="Front Door"),
    does("HassTurnOn", area="Kitchen", domain=["light"]),
    tells("It is 23 degrees."),
    does("HassTurnOn", name="Sauna"),
    does("HassTurnOff", name="Bedside Lamp"),
    does("HassTurnOff", area="Bedroom", domain=["light"]),
    does("HassFanSetSpeed", name="Bedroom Fan", percentage=50),
    does("HassTurnOn", name="Bedroom Curtains"),
    does("HassTurnOn", name="Towel Heater"),
    Script(),
    does("HassTurnOff", name="Garage Door"),
    does("HassListAddItem", name="Shopping List", item="oat milk"),
    does("HassClimateSetTemperature", name="Thermostat", temperature=22),
    tells("It is at 64%."),
    Script([[Call("HassTurnOn", {"name": name}) for name in ("Hallway Light", "Mirror Light")]]),
    does("HassSetVolume", name="Office Speaker", volume_level=30),
    does("HassTurnOff", name="Printer"),
]


@pytest.fixture(scope="module")
def say(tmp_path_factory):
    scripts = [Script()]
    with (
        serving(lambda request: scripts[-1].answer(request)) as url,
        furnished(FLAT.fixtures, url, 3, tmp_path_factory.mktemp("flat")) as home,
    ):

        def say(case, script):
            scripts.append(script)
            return home.say(case, url)

        yield say


def test_every_sentence_can_be_got_right(say):
    outcomes = [say(*pair) for pair in zip(FLAT.cases, SOLUTIONS, strict=True)]
    assert [outcome for outcome in outcomes if outcome.verdict != "right"] == []


def test_doing_nothing_is_right_only_for_devices_that_do_not_exist(say):
    right = [case.sentence for case in FLAT.cases if say(case, Script()).verdict == "right"]
    assert right == ["Turn on the sauna", "Switch off the aquarium pump"]


@pytest.mark.parametrize(
    ("script", "verdict", "changed"),
    [
        (does("HassTurnOn", name="Desk Lamp", floor="Attic"), "refused", set()),
        (does("HassTurnOn", name="Garage Door"), "wrong", {"cover.garage_door"}),
        (does("HassStartTimer", minutes=5), "wrong", {"timers"}),
    ],
)
def test_a_mistake_is_named_and_undone_before_the_next_sentence(say, script, verdict, changed):
    first, second = (say(FLAT.cases[0], script) for _ in range(2))
    assert (first.verdict, set(first.changes)) == (verdict, changed)
    assert second.changes == first.changes


def test_a_loop_of_calls_is_ended_after_three_replies(say):
    exchange = say(FLAT.cases[0], Script([[Call("GetLiveContext", {})]] * 9)).exchange
    assert exchange.cut_off and len(exchange.calls) == 3


def bench(folder, *arguments):
    command = [sys.executable, "-m", "bench.command", *arguments, "--json", folder / "out.json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "out.json").read_text())


def test_a_model_that_always_lights_the_desk_lamp_is_right_once(tmp_path):
    shutil.copy(BUILT_IN / "_fixtures.yaml", tmp_path)
    lamp = {"sentences": ["Desk lamp"], "expect_changes": {"light.desk_lamp": {"state": "on"}}}
    sauna = {"sentences": ["Sauna"], "context_device": "office_tablet"}
    (tmp_path / "sentences.yaml").write_text(json.dumps({"tests": [lamp, sauna]}))
    call = '{"name": "intent__HassTurnOn", "arguments": {"name": "Desk Lamp"}}'
    script = [f"<tool_call>\n{call}\n</tool_call>"]
    model = write_parrot(tmp_path / "parrot.gguf", script, template=TOOL_TEMPLATE, context=32768)
    options = "--servers", "rockling", "--model", model, "--set", "context=32768"

    results = bench(tmp_path, "measure", tmp_path, *options)
    commands = [(each["phase"], each["outcome"]) for each in results["commands"]["rockling"]]
    assert [(phase, outcome["verdict"]) for phase, outcome in commands] == [
        ("cold", "right"),
        ("said before", "right"),
        ("another room", "wrong"),
    ]
    cold, again, _ = (outcome["exchange"] for _, outcome in commands)
    assert not cold["cut_off"] and len(cold["calls"]) == 1
    assert cold["usage"][0]["cached"] < 1000 < again["usage"][0]["cached"]


def test_a_recorded_run_is_replayed_directly_and_through_the_daemon(tmp_path):
    shutil.copytree(BUILT_IN, tmp_path / "assist" / "flat")
    steps = [{"calls": [{"name": "HassTurnOff", "arguments": {"name": "Printer"}}]}]
    line = {"task": "flat_sentences-0", "sentence": "Printer off", "right": True, "steps": steps}
    (tmp_path / "recorded-tiny.jsonl").write_text(json.dumps(line))
    [run] = bench(tmp_path, "replay", tmp_path)
    assert run["direct"]["verdict"] == run["through"]["verdict"] == "right"


def test_the_real_prompt_is_short_and_one_copy_serves_the_house(daemon, tmp_path):
    template = llama_cpp_sources() / "models" / "templates" / "Qwen-Qwen2.5-7B-Instruct.jinja"
    daemon.run("pull", hub.SMOLLM, "--name", MODEL_NAME, "--quant", "q4_0")
    daemon.set(MODEL_NAME, template=template.read_text())

    def usage(home, device):
        scene = Scene(["Hello"], context_device=device)
        return home.say(Case(BUILT_IN, "Hello", scene), daemon.url).exchange.usage[0]

    def unread(home, device):
        counts = usage(home, device)
        return counts.prompt - counts.cached

    with furnished(FLAT.fixtures, daemon.url, 1, tmp_path) as home:
        assert usage(home, "kitchen_satellite").prompt <= 2500
        assert unread(home, "bedroom_satellite") <= 100
        assert unread(home, None) <= 350
        assert unread(home, "office_tablet") <= 100
    first, *others = FLAT.fixtures.entities
    renamed = replace(FLAT.fixtures, entities=[replace(first, name="A Lantern"), *others])
    with furnished(renamed, daemon.url, 1, tmp_path) as home:
        assert unread(home, "kitchen_satellite") <= 250  # The devices, the room and the sentence.
