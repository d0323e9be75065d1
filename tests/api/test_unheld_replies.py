"""Where no grammar holds a reply, it is checked, tried again, handed to the CPU or refused."""

import json

import pytest

from tests.support.daemon import error_of
from tests.support.npu import Board
from tests.support.parrot import TOOL_TEMPLATE, write_parrot

SCHEMA = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
JSON = {"response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": SCHEMA}}}
AUTO = {"tools": [{"type": "function", "function": {"name": "lamp", "parameters": SCHEMA}}]}
REQUIRED = AUTO | {"tool_choice": "required"}
CALL = '{"tool_call": "lamp", "arguments": {"on": true}}'
LIT = [("lamp", {"on": True})]
FAULTS = [
    (JSON, "Certainly", "not valid JSON"),
    (JSON, "", "not valid JSON"),
    (JSON, '{"on": "secret"}', "properties/on/type"),
    (REQUIRED, "Certainly", "one is required"),
    (REQUIRED, CALL.replace("true", '"secret"'), "properties/on/type"),
    (AUTO, CALL[:-9], "not well formed"),
    (AUTO, CALL + CALL[:-9], "not well formed"),
    (AUTO, CALL.replace("lamp", "secret"), "not on offer"),
]
either_way = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unheld")
    with Board(folder, "1.3.0") as board:
        board.add_npu("npu")
        board.add_npu("both")
        board.add("both", write_parrot(folder / "cpu.gguf", ['{"on": ', "false", " }"]))
        script = ["<tool_call>", '{"name": "lamp"}', "</tool_call>"]
        board.add("caller", write_parrot(folder / "caller.gguf", script, template=TOOL_TEMPLATE))
        script = ["<think>", "Hm", "\n\n", "so.", "</think>", "Yes"]
        board.add("thinker", write_parrot(folder / "thinker.gguf", script))
        yield board
    assert "secret" not in board.log


def ask(board, model, cues, form, stream=False, **fields):
    return board.chat(model, cues, **{"max_tokens": 200, "stream": stream} | form | fields)


def chunks(response):
    return [json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: {")]


def answer(response):
    """The text, the calls and the finish reason."""
    assert response.is_success, response.text
    bodies = chunks(response) or [response.json()]
    choices = [choice for body in bodies for choice in body["choices"]]
    parts = [choice.get("message") or choice["delta"] for choice in choices]
    calls = [call["function"] for part in parts for call in part.get("tool_calls") or []]
    return (
        "".join(part.get("content") or "" for part in parts),
        [(call["name"], json.loads(call["arguments"])) for call in calls],
        choices[-1]["finish_reason"],
    )


def failure(response):
    """A stream that has begun, if only with a heartbeat, ends in its error."""
    error = chunks(response)[-1]["error"] if response.is_success else error_of(response, 502)
    assert error["code"] == "invalid_model_output"
    return error["message"]


@either_way
def test_a_good_reply_passes(board, stream):
    fenced = ask(board, "npu", 'say:```json\n{"on": true}\n``` Done.;', JSON, stream)
    assert json.loads(answer(fenced)[0]) == {"on": True}
    for form in (AUTO, REQUIRED):
        assert answer(ask(board, "npu", f"say:{CALL};", form, stream)) == ("", LIT, "tool_calls")
    assert answer(ask(board, "npu", "say:Hello;", AUTO, stream)) == ("Hello", [], "stop")


@either_way
@pytest.mark.parametrize(("form", "said", "fault"), FAULTS)
def test_a_bad_reply_is_tried_again_and_then_refused(board, form, said, fault, stream):
    good = '{"on": true}' if form is JSON else CALL
    expected = (good, [], "stop") if form is JSON else ("", LIT, "tool_calls")
    assert answer(ask(board, "npu", f"say:{said}; hot:{good};", form, stream)) == expected
    message = failure(ask(board, "npu", f"say:{said};", form, stream))
    assert fault in message and "GGUF" in message and "secret" not in message


@either_way
def test_the_cpu_file_takes_over_for_that_request_alone(board, stream):
    response = ask(board, "both", "say:Certainly;", JSON, stream)
    assert answer(response) == ('{"on": false}', [], "stop")
    assert stream or response.headers["x-rockling-fallback"] == "grammar"
    assert board.reply("both", "say:NPU;") == "NPU"


def test_a_call_that_breaks_after_words_is_not_lost_in_silence(board):
    assert "not well formed" in failure(ask(board, "npu", f"say:At once. {CALL[:-9]};", AUTO, True))


@pytest.mark.parametrize(
    ("schema", "said"),
    [
        ({"pattern": "a{99999999999}"}, '"a"'),
        ({"multipleOf": 10**400}, "1.5"),
        ({"$defs": {"a%20b": {}}, "$ref": "#/$defs/a%20b"}, "1"),
    ],
)
def test_a_rule_that_cannot_be_checked_is_passed_over(board, schema, said):
    form = {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    assert answer(ask(board, "npu", f"say:{said};", form)) == (said, [], "stop")


def test_the_token_limit_is_no_fault(board):
    cut = ask(board, "npu", 'say:{"on": true};', JSON, max_tokens=5)
    assert answer(cut) == ('{"on"', [], "length")
    assert answer(ask(board, "npu", f"say:{CALL};", AUTO, max_tokens=20)) == ("", [], "length")


def test_a_forbidden_call_is_not_an_empty_answer(board):
    response = ask(board, "caller", "Hi", AUTO, tool_choice="none")
    assert "not on offer" in failure(response) and "GGUF" not in response.text


def test_a_choice_needs_its_tool(board):
    named = {"type": "function", "function": {"name": "tap"}}
    assert "'tap'" in error_of(ask(board, "npu", "Hi", AUTO, tool_choice=named), 400)["message"]
    assert error_of(ask(board, "npu", "Hi", {}, tool_choice="required"), 400)["param"] == "tools"


def test_usage_counts_the_tokens_that_were_written(board):
    fixed = {"type": "json_schema", "json_schema": {"name": "s", "schema": {"const": 7}}}
    body = ask(board, "thinker", "Hi", {"response_format": fixed}, max_tokens=1).json()
    assert (body["choices"][0]["finish_reason"], body["usage"]["completion_tokens"]) == ("stop", 1)
    usage = ask(board, "thinker", "Hi", {}).json()["usage"]
    assert usage["completion_tokens_details"]["reasoning_tokens"] == 3
