"""Which arguments are dropped from a call, and above all which are not."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.core.request import Message, ToolCall
from tests.support.assist import DEVICES, chat, recognised

ON = "intent__HassTurnOn"
LIGHT, JUNK = {"domain": ["light"]}, {"floor": "Ground", "device_class": ["tv"]}


def revised(asked, arguments, tool=ON):
    dropped = []
    call = recognised(asked).revised(ToolCall("id", tool, arguments), dropped)
    assert sorted([*call.arguments, *dropped]) == sorted(arguments)
    return call.arguments


@pytest.mark.parametrize(
    ("sentence", "target", "needless"),
    [
        ("Turn on the desk lamp", {"name": "Desk Lamp"} | LIGHT, {"area": "Kitchen"}),
        ("  DESK-LAMP, on!", {"name": "desk lamp "}, {"domain": ["Desk Lamp"]}),
        ("Work light on", {"name": "Desk Lamp"}, {"area": "Work"}),
        ("Kitchen lights on", {"name": "Kitchen Light"}, {"area": "Kitchen", "floor": "Kitchen"}),
        ("The light in the kitchen", {"name": "Kitchen Light", "area": "Kitchen"}, {}),
        ("Start the Acme vacuum", {"name": "Acme Downstairs"}, {"area": "Kitchen"}),
        ("Desk lamp and kitchen light on", {"name": "Desk Lamp"}, {"area": "Kitchen"}),
        ("Mach die süsse Lampe an", {"name": "Süße Lampe"}, {"area": "Den"}),
        ("请打开台灯", {"name": "台灯"}, {"area": "Den"}),
        ("All the lights in the snug", {"area": "Snug"} | LIGHT, {"floor": "Snug"}),
        ("Study lights on", {"area": "Study"} | LIGHT, {"name": "Study"}),
    ],
)
def test_what_the_person_and_the_call_both_name_needs_nothing_more(sentence, target, needless):
    assert revised(chat(sentence), JUNK | target | needless) == target


@pytest.mark.parametrize(
    ("sentence", "target"),
    [
        ("Turn on the sauna", {"name": "Sauna"}),
        ("Turn on the sauna", {"name": "Kettle", "area": "Kitchen"}),
        ("Turn on the sauna", {"area": "Kitchen", "domain": ["switch"]}),
        ("Switch on the sauna in the kitchen", {"area": "Kitchen", "domain": ["switch"]}),
        ("Turn on the sauna in the kitchen", {"name": "Kitchen Light", "area": "Kitchen"}),
        ("Turn on the sauna in the kitchen", {"name": "Sauna", "area": "Kitchen"} | LIGHT),
        ("Turn on the disco light in the kitchen", {"area": "Kitchen"} | LIGHT),
        ("Turn on the downstairs sauna", {"name": "Acme Downstairs"}),
        ("Turn on the kettledrum", {"name": "Kettle"}),
        ("Turn on the desk lamp in the den", {"name": "Desk Lamp", "area": "Study"}),
        ("Turn on the ceiling light", {"name": "Ceiling Light", "area": "Den"}),
        ("Turn on the lights in the kitchen", {"area": "Kitchen"}),
        ("Turn on the lights in the kitchen", {"area": "Den"} | LIGHT),
        ("Lights in the kitchen", {"area": "Kitchen", "domain": ["light", "lock"]}),
        ("Close the garage door", {"name": "Garage Door", "area": "Kitchen"} | LIGHT),
        ("Lock the back door", {"name": "Back Door"}),
        ("Open the garden tap", {"name": "Garden Tap"}),
        ("Turn off the house alarm", {"name": "House Alarm"}),
        ("Open the cover in the garage", {"area": "Garage", "domain": ["cover"]}),
    ],
)
def test_any_other_call_stays_as_it_is(sentence, target):
    assert revised(chat(sentence), JUNK | target) == JUNK | target


@pytest.mark.parametrize(
    ("sentence", "tool", "kept"),
    [
        ("The desk lamp in the attic", ON, {"name": "Desk Lamp", "area": "Attic"}),
        ("The desk lamp upstairs", ON, {"name": "Desk Lamp", "floor": "Upstairs"}),
        ("Desk lamp to 5", "light__HassLightSet", {"name": "Desk Lamp", "brightness": 5}),
        ("Dim the lights in the den", "light__HassLightSet", {"area": "Den", "brightness": 5}),
        ("Acme Downstairs, go", "HassVacuumCleanArea", {"name": "Acme Downstairs", "area": "Den"}),
        ("Stop the kitchen music", "HassMediaPause", {"area": "Kitchen", "device_class": ["tv"]}),
    ],
)
def test_what_narrows_or_defines_the_action_is_kept(sentence, tool, kept):
    assert revised(chat(sentence), {"floor": "Ground"} | kept, tool) == kept


@pytest.mark.parametrize("tool", ["intent__HassStartTimer", "script__feed", "unheard_of"])
def test_a_name_that_is_no_target_changes_nothing(tool):
    arguments = {"name": "Kettle", "area": "Den"}
    assert revised(chat("Time the kettle"), arguments, tool) == arguments


def test_only_the_last_sentence_names_anything():
    asked = chat("Kettle on", Message("assistant", "Done."), Message("user", "Now the sauna"))
    assert revised(asked, JUNK | {"name": "Kettle"}) == JUNK | {"name": "Kettle"}


def test_a_lamp_that_shares_its_name_with_a_lock_is_left_alone():
    asked = chat("Back door on", devices=[*DEVICES, ("Back Door", "light", "Garage")])
    call = JUNK | LIGHT | {"name": "Back Door"}
    assert revised(asked, call) == call


NAMES = [name for names, _, _ in DEVICES for name in names.split(", ")]
WORDS = st.sampled_from([*NAMES, "Kitchen", "Den", "Garage", "light", "cover", "the", "", "?"])
VALUES = WORDS | st.lists(WORDS, max_size=2) | st.none() | st.integers() | st.just({})
KEYS = st.sampled_from(["name", "area", "floor", "domain", "device_class"])


@given(st.lists(WORDS, max_size=5), st.dictionaries(KEYS, VALUES))
def test_a_revised_call_keeps_its_values_and_a_harmless_listed_target(words, arguments):
    kept = revised(chat(" ".join(words)), arguments)
    assert all(arguments[key] == value for key, value in kept.items())
    if kept != arguments and kept.get("name"):
        assert kept["name"] not in ("Back Door", "Garage Door", "Garden Tap", "House Alarm")
    elif kept != arguments:
        assert kept["area"] in words and kept["domain"] and "cover" not in kept["domain"]
