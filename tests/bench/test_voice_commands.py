"""The voice-command benchmark's reading, judging and reporting, without Home Assistant."""

import json
from dataclasses import replace

import pytest

from bench.command.cases import BUILT_IN, Scene, State, read_houses
from bench.command.home import Outcome
from bench.command.judge import Verdict, judge
from bench.command.recordings import Script, read_recordings
from bench.command.relay import Exchange, Relay
from bench.command.replay import touches_guarded
from bench.command.report import Report
from bench.command.scenario import Command, Phase, in_order
from bench.command.wire import Call, Usage, calls_in, serving, usage_in
from bench.errors import BenchError
from bench.home_assistant.driver import Answer

[FLAT] = read_houses(BUILT_IN)
CASES = {case.sentence: case for case in FLAT.cases}

DONE = Answer("Done.", "id", failed=False)
TAKEN, REFUSED = Call("HassTurnOn", {}), Call("HassTurnOn", {}, "No such floor")
BEFORE = {"lamp": State("off", {"brightness": None}), "tv": State("on", {"volume_level": 0.5})}
LIT = {"lamp": State("on", {"brightness": 255})}
LOUD = {"tv": State("on", {"volume_level": 1.0})}
LIGHT_IT = Scene([], expect_changes={"lamp": State("on")})
DIM_IT = Scene([], expect_changes={"lamp": State("on", {"brightness": 102})})
ASK = Scene([], expect_response=["23", "Twenty-three"])


@pytest.mark.parametrize(
    ("scene", "changed", "calls", "verdict"),
    [
        (LIGHT_IT, LIT, [TAKEN], "right"),
        (LIGHT_IT, LIT, [REFUSED, TAKEN], "right"),
        (LIGHT_IT, {}, [], "no call"),
        (LIGHT_IT, {}, [REFUSED], "refused"),
        (LIGHT_IT, {}, [TAKEN], "wrong"),
        (LIGHT_IT, LIT | LOUD, [TAKEN], "wrong"),
        (LIGHT_IT, LOUD, [REFUSED, TAKEN], "wrong"),
        (DIM_IT, LIT, [TAKEN], "wrong"),
        (Scene([]), {}, [REFUSED], "right"),
        (Scene([]), LIT, [TAKEN], "wrong"),
        (Scene([], ignore_changes={"tv": ["volume_level"]}), LOUD, [TAKEN], "right"),
        (ASK, {}, [], "no call"),
    ],
)
def test_the_house_decides_the_verdict(scene, changed, calls, verdict):
    assert judge(scene, BEFORE, BEFORE | changed, calls, DONE) == verdict


def test_a_question_is_judged_by_its_answer_and_an_error_is_never_right():
    answer = replace(DONE, speech="It is twenty-three degrees.")
    assert judge(ASK, BEFORE, BEFORE, [TAKEN], answer) == "right"
    assert judge(Scene([]), BEFORE, BEFORE, [], replace(DONE, failed=True)) == "no call"


def test_sentences_are_said_room_by_room_and_repeated_in_the_first():
    phases = [phase for phase, _ in in_order(FLAT.cases[:13], repeats=2)]
    assert phases == [Phase.COLD, *[Phase.NEW] * 10, *[Phase.AGAIN] * 2, Phase.ROOM, Phase.NEW]


@pytest.mark.parametrize(
    ("sentences", "complaint"),
    [
        ("tests: [{sentences: [Go], setup: {light.moon: {}}}]", "names light.moon"),
        ("tests: [{sentences: [Go], context_device: phone}]", "names phone"),
        ("tests: [{sentences: [Go], setup: {light.lamp: {state: on}}}]", "Expected `str"),
        ("tests: [", "cannot be read"),
        ("tests: []", "holds no house"),
    ],
)
def test_a_faulty_house_is_refused_with_its_fault(tmp_path, sentences, complaint):
    (tmp_path / "_fixtures.yaml").write_text("entities: [{id: light.lamp, name: Lamp}]")
    (tmp_path / "lights.yaml").write_text(sentences)
    with pytest.raises(BenchError, match=complaint):
        read_houses(tmp_path)


def after(*errors):
    """Home Assistant's request after so many replies of one call, each refused or not."""
    messages = [{"role": "user", "content": "Printer off"}]
    for error in errors:
        call = {"function": {"name": "intent__HassTurnOff", "arguments": "{}"}}
        result = {"data": {"error_text": "No such floor"} if error else {}, "error": error}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "content": json.dumps(result)})
    return {"messages": messages, "tools": [{"function": {"name": "intent__HassTurnOff"}}]}


def said(body):
    return json.loads(body)["choices"][0]["message"]


def test_a_recorded_retry_is_replayed_only_while_its_cause_remains(tmp_path):
    first, second = ({"name": "HassTurnOff", "arguments": {"name": n}} for n in ("P", "Printer"))
    steps = [{"calls": [first]}, {"result": {"error": "MatchFailedError"}}, {"calls": [second]}]
    line = {"task": "flat_sentences-0", "sentence": "Printer off", "right": True, "steps": steps}
    (tmp_path / "recorded-tiny.jsonl").write_text(json.dumps(line))
    [recording] = read_recordings(tmp_path, [FLAT])
    assert (recording.model, recording.case) == ("tiny", CASES["Printer off"])

    [retry] = said(recording.script.answer(after(True)))["tool_calls"]
    assert retry["function"] == {"name": "intent__HassTurnOff", "arguments": '{"name": "Printer"}'}
    assert "tool_calls" not in said(recording.script.answer(after(False)))


def test_the_relay_ends_a_loop_of_calls():
    with serving(Script([[TAKEN]] * 10).answer) as url:
        relay = Relay(url, max_replies=2)
        assert "tool_calls" in said(relay.answer(after(True)))
        assert not relay.exchange.cut_off
        assert "tool_calls" not in said(relay.answer(after(True, False)))
    assert relay.exchange.cut_off
    assert [call.error for call in relay.exchange.calls] == ["No such floor", None]
    assert calls_in(after()) == []


def test_cached_tokens_are_reported_only_where_the_server_tells():
    stream = b'data: {"usage": {"prompt_tokens": 9, "completion_tokens": 2%s}}\n\ndata: [DONE]\n\n'
    details = b', "prompt_tokens_details": {"cached_tokens": 7}'
    assert usage_in(stream % details) == Usage(9, 7, 2)
    assert usage_in(stream % b"") == Usage(9, None, 2)
    assert usage_in(b'data: {"usage": null}\n\n') is None


def outcome(verdict=Verdict.RIGHT, seconds=1.0, changes=None, **arguments):
    exchange = Exchange([Call("HassTurnOn", arguments)])
    return Outcome("Go", verdict, seconds, "Done.", False, changes or {}, exchange)


@pytest.mark.parametrize(
    ("sentence", "direct", "through", "touched"),
    [
        ("Close the garage door", outcome(floor="1"), outcome(floor="1"), False),
        ("Close the garage door", outcome(floor="1"), outcome(), True),
        ("Printer off", outcome(name="Printer", floor="1"), outcome(name="Printer"), False),
        ("Printer off", outcome(name="front door", floor="1"), outcome(name="front door"), True),
        ("Printer off", outcome(domain=["valve"]), outcome(), True),
        ("Printer off", outcome(floor="1"), outcome(changes={"lock.front_door": {}}), True),
    ],
)
def test_a_changed_call_on_a_lock_cover_or_valve_is_noticed(sentence, direct, through, touched):
    assert touches_guarded(FLAT.fixtures, CASES[sentence], direct, through) is touched


def test_the_report_compares_sentence_by_sentence_and_counts_each_once():
    phases = Phase.NEW, Phase.NEW, Phase.NEW, Phase.AGAIN
    ours = [outcome(seconds=seconds) for seconds in (1, 2, 10, 1)]
    theirs = [outcome(Verdict.WRONG, seconds) for seconds in (4, 2, 30, 5)]
    commands = {"rockling": ours, "peer": theirs}
    report = Report({}, {name: list(map(Command, phases, each)) for name, each in commands.items()})
    results = json.loads(report.json())
    assert results["phases"]["new sentence"]["ratios"]["peer"] == {"median": 3, "low": 1, "high": 4}
    assert results["counts"]["right"] == {"rockling": 3, "peer": 0}
    assert report.markdown().count("- peer, wrong") == 3
