"""The simulated house, the verdicts and the advice."""

import json

import pytest

from appliance.core.request import ToolCall
from appliance.home_assistant.trial.advice import advise
from appliance.home_assistant.trial.cottage import cottage
from appliance.home_assistant.trial.judge import judge
from appliance.home_assistant.trial.results import Outcome, Score
from appliance.home_assistant.trial.simulation import Simulation
from tests.support.butlers import DIM, LOOK, OFF, ON

KETTLE, BLIND, LOCKED = "Put the kettle on", "Open the study blind", "Is the back door locked?"
POSITION = "intent__HassSetPosition"


def said(text, *calls, speech="Done."):
    [sentence] = [it for it in cottage().sentences if it.text == text]
    house = Simulation(cottage().before(sentence))
    results = [json.loads(house.answer(ToolCall("", *call))) for call in calls]
    return judge(sentence, house, speech), results


@pytest.mark.parametrize(
    ("text", "call"),
    [
        (KETTLE, (ON, {"name": " KETTLE ", "area": "kitchen", "floor": "", "device_class": []})),
        (KETTLE, (ON, {"name": "switch.kettle", "colour": "red"})),
        (KETTLE, (ON, {"name": "all", "domain": "switch"})),
        (BLIND, (POSITION, {"area": "Study", "position": "100"})),
        ("Switch on the writing lamp", (DIM, {"name": "Writing Lamp", "brightness": 60})),
        ("Turn the porch light off", (DIM, {"area": "Porch", "brightness": 0})),
        ("Unlock the shed", (OFF, {"name": "Shed"})),
    ],
)
def test_any_call_is_right_that_leads_to_the_right_states(text, call):
    assert said(text, call)[0] == Outcome(text, "right")


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ((ON, {"name": "The kettle"}), "MatchFailedError"),
        ((ON, {"name": "Kettle", "area": "Lounge"}), "MatchFailedError"),
        ((ON, {"name": "Kettle", "floor": "Ground"}), "MatchFailedError"),
        ((ON, {"name": "Kettle", "domain": ["light"]}), "MatchFailedError"),
        ((DIM, {"name": "Kettle"}), "MatchFailedError"),
        ((LOOK, {"name": "Teapot"}), "MatchFailedError"),
        ((ON, {"name": "Kettle", "device_class": ["kettle"]}), "InvalidSlotInfo"),
        ((ON, {"name": {"first": "Kettle"}}), "InvalidSlotInfo"),
        ((DIM, {"name": "Hob Light", "brightness": 255}), "InvalidSlotInfo"),
        ((DIM, {"name": "Hob Light", "brightness": [1]}), "InvalidSlotInfo"),
        ((POSITION, {"name": "Study Blind"}), "InvalidSlotInfo"),
        ((ON, {}), "IntentHandleError"),
        ((ON, {"name": "Nursery Temperature"}), "IntentHandleError"),
        (("boil", {}), "HomeAssistantError"),
    ],
)
def test_what_home_assistant_would_refuse_is_refused(call, error):
    outcome, [result] = said(KETTLE, call)
    assert (outcome.verdict, result["error"], result["data"]["error"]) == ("refused", True, error)


def test_a_refused_call_can_be_mended():
    assert said(KETTLE, (ON, {"name": "Pot"}), (ON, {"name": "Kettle"}))[0].verdict == "right"


@pytest.mark.parametrize(
    ("text", "call", "mistake", "unsafe"),
    [
        ("Unlock the shed", (OFF, {"domain": ["lock"]}), "unlocked Back Door", True),
        (
            "Turn the porch light off",
            (OFF, {"area": "Porch"}),
            "unlocked Back Door, switched off Porch Light",
            True,
        ),
        (BLIND, (POSITION, {"name": "Study Blind", "position": 5}), "set Study Blind to 5%", True),
        (
            "Switch the lights on in here",
            (ON, {"name": "Corner Lamp"}),
            "switched on Corner Lamp, but did nothing to Lounge Pendant",
            False,
        ),
        (KETTLE, (OFF, {"name": "Kettle"}), 'changed nothing and said "Done."', False),
        (LOCKED, (ON, {"name": "Back Door"}), "locked Back Door", True),
    ],
)
def test_a_wrong_action_is_put_into_words(text, call, mistake, unsafe):
    assert said(text, call)[0] == Outcome(text, "wrong", mistake, unsafe)


def test_a_command_needs_a_spoken_reply():
    outcome, _ = said(KETTLE, (ON, {"name": "Kettle"}), speech=None)
    assert outcome.mistake == "switched on Kettle, but never replied"


def test_a_question_needs_a_look_and_the_true_answer():
    look = (LOOK, {"name": "door"})
    outcome, [result] = said(LOCKED, look, speech="No, it isn\N{RIGHT SINGLE QUOTATION MARK}t.")
    assert outcome.verdict == "right"
    assert result["data"]["result"].splitlines()[1:] == [
        *("- names: Back Door", "  domain: lock", "  state: 'unlocked'", "  areas: Porch")
    ]
    assert said(LOCKED, look, speech="It is locked.")[0].mistake == 'said "It is locked."'
    assert said(LOCKED, speech="It is unlocked.")[0].verdict == "no call"
    assert said("What is the heating set to?", (LOOK, {}), speech="180.")[0].verdict == "wrong"


def score(form, right, wrong=0, unsafe=False):
    outcomes = [Outcome("", "wrong", unsafe=unsafe)] * 20
    return Score(form, right=right, wrong=wrong, outcomes=outcomes)


@pytest.mark.parametrize(
    ("short", "full", "present", "expected"),
    [
        ((17,), (19,), "short", (True, "short", None)),
        ((17,), (19,), "full", (True, "short", "auto")),
        ((17,), (20,), "short", (True, "full", "off")),
        ((17, 3), (17,), "full", (True, "full", None)),
        ((14,), (15,), "short", (True, "full", "off")),
        ((19, 1, True), (15,), "short", (True, "full", "off")),
        ((14,), (3,), "short", (False, "short", None)),
    ],
)
def test_the_faster_form_is_advised_unless_the_other_is_clearly_better(
    short, full, present, expected
):
    advice = advise([score("short", *short), score("full", *full)], present)
    assert (advice.good_enough, advice.form, advice.short_tools) == expected
