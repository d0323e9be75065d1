"""Telling apps apart by their system text, which happens on the daemon's event loop."""

import random
import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from appliance.core.request import Chat, Message, Request
from appliance.serving.system_prompts import SystemPrompts, _common_characters
from appliance.serving.tracker import RequestStats


def request(app, minute):
    lamps = random.Random(app).choices(range(10**6), k=15_000)
    system = f"It is 09:{minute}.\n" + "".join(f"Lamp {lamp}.\n" for lamp in lamps)
    return Request(model="m", prompts=[Chat(messages=[Message("system", system)])])


@given(st.text("aé\U0001f600", max_size=8), st.text("aé\U0001f600", max_size=8))
def test_common_characters(first, second):
    same = sum(first[: n + 1] == second[: n + 1] for n in range(min(len(first), len(second))))
    assert _common_characters(first, second) == same


def test_the_longest_texts_are_recognised_without_being_taken_apart():
    preambles, record = SystemPrompts([]), RequestStats("id", route="chat")
    for app in range(32):
        preambles.note(request(app, 10), record, "setup", now=0)
    again = request(7, 11)
    tracemalloc.start()
    preambles.note(again, record, "setup", now=0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [it.demand.uses for it in preambles.known] == [2] + [1] * 31
    assert preambles.known[0].chat == again.prompts[0]
    assert peak < 4 * len(again.prompts[0].messages[0].content)
