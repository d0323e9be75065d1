"""Home Assistant's requests through the daemon: on the CPU, on the NPU and on another server."""

import json

import ollama
import pytest

from tests.support.assist import DEVICES, body, written
from tests.support.foreign_server import ForeignServer, delta, sse
from tests.support.npu import Board, write_rkllm, write_tokenizer
from tests.support.parrot import TOOL_TEMPLATE, write_parrot
from tests.support.tiny_models import write_gguf

WORDY = {"name": "Kettle", "area": "Den", "floor": "Ground"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    with Board(folder, "1.2.3") as board:
        for name, script in {"cpu": written("HassTurnOn", **WORDY), "talker": "Hello."}.items():
            file = write_parrot(
                folder / f"{name}.gguf", [script], template=TOOL_TEMPLATE, context=8192
            )
            board.add(name, file)
        [recurrent] = write_gguf(folder / "mamba.gguf", "mamba", context=8192)
        board.add("recurrent", recurrent, template=TOOL_TEMPLATE, max_tokens=1)
        files = [write_rkllm(folder / "npu.rkllm"), *write_tokenizer(folder, TOOL_TEMPLATE)]
        board.add_files("npu", files)
        yield board


def ask(home, model, sentence="say:Hi;", **house):
    return home.openai.chat.completions.create(
        model=model, max_tokens=200, **body(sentence, **house)
    )


def call_in(reply):
    [call] = reply.choices[0].message.tool_calls
    return call.function.name, json.loads(call.function.arguments)


def unread(reply):
    return reply.usage.prompt_tokens - reply.usage.prompt_tokens_details.cached_tokens


@pytest.mark.parametrize("model", ["cpu", "npu"])
def test_a_call_gets_its_full_name_and_loses_what_would_have_it_refused(home, model):
    cue = f" say:{written('HassTurnOn', **WORDY)};" * (model == "npu")
    request = body("Kettle now")
    request["messages"].insert(1, {"role": "user", "content": cue})
    reply = home.openai.chat.completions.create(model=model, max_tokens=200, **request)
    assert call_in(reply) == ("intent__HassTurnOn", {"name": "Kettle"})
    assert home.get("/activity")[0]["dropped_arguments"] == ["area", "floor"]
    assert home.get("/activity")[0]["tools_called"] == ["intent__HassTurnOn"]


def test_ollamas_stream_has_the_same_call(home):
    parts = ollama.Client(home.url).chat(model="cpu", stream=True, **body("Kettle now"))
    [call] = [call.function for part in parts for call in part.message.tool_calls or ()]
    assert (call.name, call.arguments) == ("intent__HassTurnOn", {"name": "Kettle"})


def test_a_call_for_something_else_is_left_to_be_refused(home):
    assert call_in(ask(home, "cpu", "Turn on the sauna")) == ("intent__HassTurnOn", WORDY)
    assert home.get("/activity")[0]["dropped_arguments"] == []


def after_a_call(sentence, name):
    request = body(sentence)
    function = {"name": "intent__HassTurnOn", "arguments": json.dumps({"name": name})}
    calls = [{"id": "one", "type": "function", "function": function}]
    request["messages"] += [
        {"role": "assistant", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "one", "content": "{}"},
    ]
    return request


@pytest.mark.parametrize(
    "stuck", [written("HassTurnOn", name="Kettle"), "<tool_response>{}"], ids=["repeats", "recites"]
)
def test_a_model_that_is_stuck_after_a_result_is_made_to_speak(home, tmp_path, stuck):
    template = TOOL_TEMPLATE + "{% if 'plain words' in messages[-1].content %}<cue>{% endif %}"
    script = [stuck, "<cue>", "It is on."]
    file = write_parrot(tmp_path / "stuck.gguf", script, template=template, context=8192)
    model = home.add(f"stuck-{len(stuck)}", file, stop=["<cue>"])
    request = after_a_call("Boil", "Kettle") | {"parallel_tool_calls": False}
    reply = home.openai.chat.completions.create(model=model, **request)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (
        "It is on.",
        "stop",
    )


def test_a_further_call_after_a_result_goes_through(home):
    reply = home.openai.chat.completions.create(model="cpu", **after_a_call("Both", "Radio"))
    assert call_in(reply) == ("intent__HassTurnOn", WORDY)


def test_another_server_gets_the_request_as_it_came_and_its_call_is_trimmed(home):
    function = {"name": "intent__HassTurnOn", "arguments": json.dumps(WORDY)}
    answer = sse(delta(tool_calls=[{"index": 0, "function": function}]), delta("tool_calls"))
    with ForeignServer() as server:
        server.answers["/v1/models"] = 200, {"data": [{"id": "big"}]}
        server.answers["/v1/chat/completions"] = 200, {"choices": []}
        home.connect("big", server.url)
        server.answers["/v1/chat/completions"] = 200, answer
        reply = ask(home, "big", "Kettle now")
        *_, sent = server.asked[-1]
    assert {key: sent[key] for key in ("messages", "tools")} == body("Kettle now")
    assert call_in(reply) == ("intent__HassTurnOn", {"name": "Kettle"})


@pytest.mark.parametrize("model", ["talker", "recurrent", "npu"])
def test_four_rooms_share_one_start_and_nobody_is_told_to_move_a_line(home, model):
    ask(home, model)
    for room in ("Den", "Study", "Garage", "Kitchen"):
        ask(home, "npu", room=room, opening="Quite another house.\n" * 20)
        assert unread(ask(home, model, room=room)) < 150  # Here a token is a byte.
    ask(home, model, devices=[("Aaron", "vacuum", "Den"), *DEVICES[1:]])
    ask(home, model, timers=False)
    assert [it["cache_hint"] for it in home.get("/activity")[:2]] == [None, None]


def test_the_owners_own_changing_line_still_gets_its_hint(home):
    for weather in ("dry", "wet"):
        ask(home, "talker", opening=f"It is {weather}.")
    assert "line 1" in home.get("/activity")[0]["cache_hint"]


def test_the_setting_shortens_other_apps_tools_or_nobodys(home):
    other = body("Hello") | {"messages": [{"role": "user", "content": "Hello"}]}
    sizes = {}
    for setting in ("auto", "ON", "off"):
        home.set("talker", short_tools=setting)
        replies = ask(home, "talker"), home.openai.chat.completions.create(model="talker", **other)
        sizes[setting] = [reply.usage.prompt_tokens for reply in replies]
    home.set("talker", short_tools=None)
    assert sizes["auto"][0] == sizes["ON"][0] < 0.7 * sizes["off"][0]
    assert sizes["auto"][1] == sizes["off"][1] > 2 * sizes["ON"][1]
