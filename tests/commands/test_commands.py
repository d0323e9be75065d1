"""The command line, as its own process, against a real daemon."""

import json
import os
import pty
import resource
import socket
import subprocess

import pytest

from appliance import __version__
from tests.support import hub
from tests.support.daemon import Daemon, error_of, eventually
from tests.support.tiny_models import write_embedder, write_gguf, write_lora, write_reranker


@pytest.mark.parametrize(
    "command",
    ["list", "ps", "show a", "stop a", "rm a", "use a", "set a top_k=1", "run a Hi", "pull a/b"],
)
def test_without_a_daemon_commands_say_how_to_start_one(tmp_path, command):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        absent = Daemon(tmp_path, ROCKLING_URL=f"127.0.0.1:{deaf.getsockname()[1]}/v1/")
        assert "`rockling serve`" in absent.refuses(*command.split())


def test_the_version_needs_no_daemon(tmp_path):
    assert Daemon(tmp_path).run("--version") == f"rockling {__version__}\n"


def test_another_home_is_told_about_the_token(shared, tmp_path):
    assert "ROCKLING_HOME" in Daemon(tmp_path, ROCKLING_URL=shared.url).refuses("list")


def test_run_answers_from_arguments_or_a_pipe_and_continues_for_a_base_model(shared):
    shared.set("smol", temperature=0, max_tokens=20)
    shared.set("gpt2", temperature=0, max_tokens=1)
    assert "Paris" in shared.run("run", "smol", "What is the capital", "of France?")
    assert "Paris" in shared.run("run", "default", stdin="\ufeffWhat is the capital of France?\r\n")
    assert shared.run("run", "gpt2", "One, two, three,") == " four\n"
    earlier = len(shared.log)
    shared.run("run", "gpt2", "three", stdin="one two")
    eventually(lambda: " tokens=5+1 " in shared.log[earlier:])
    shared.set("smol", temperature=None, max_tokens=None)
    shared.set("gpt2", temperature=None, max_tokens=None)


def test_run_chats_in_a_terminal_and_remembers(shared):
    keyboard, terminal = pty.openpty()
    command = [*shared.command, "run", "tiny"]
    shared.set("tiny", max_tokens=5)
    os.write(keyboard, b"Hello\nAgain\n/clear\nHello\n/bye\n")
    subprocess.run(command, env=shared.environment, stdin=terminal, capture_output=True, check=True)
    shared.set("tiny", max_tokens=None)
    lines = [line for line in shared.log.splitlines() if "model=tiny" in line][-3:]
    first, second, third = (int(line.split("tokens=")[1].split("+")[0]) for line in lines)
    assert first == third < second


def test_a_models_life(daemon, tmp_path):
    [first], [second] = write_gguf(tmp_path / "First.gguf"), write_gguf(tmp_path / "b.gguf", seed=1)
    original = first.read_bytes()
    for _ in range(2):
        assert "first is ready" in daemon.run("import", first)
    daemon.run("import", second, "--name", "Second", "--engine", "llamacpp")
    assert "belongs to another model" in daemon.refuses("import", second, "--name", "first")
    assert [model["name"] for model in json.loads(daemon.run("list", "--json"))] == [
        "first",
        "second",
    ]
    assert daemon.text("default") == daemon.text("first") != daemon.text("second")
    daemon.run("use", "SECOND:latest")
    daemon.run("alias", "add", "GPT-4o-mini", "first")
    daemon.restart()
    assert daemon.text("default") == daemon.text("second")
    assert daemon.text("gpt-4o-mini") == daemon.text("first")
    assert "first" in daemon.run("ps")
    daemon.run("stop", "first")
    assert [model["name"] for model in json.loads(daemon.run("ps", "--json"))] == ["second"]
    assert "only stands for first" in daemon.refuses("rm", "gpt-4o-mini")
    daemon.run("rm", "first", "second")
    assert daemon.loaded() == {} and list(daemon.models.rglob("*.gguf")) == []
    error_of(daemon.complete("gpt-4o-mini"), 404)
    assert first.read_bytes() == original


def test_import_converts_a_checkpoint_and_sends_its_bytes_itself(daemon):
    assert "gpt2 is ready" in daemon.run("import", hub.checkpoint(hub.GPT2), "--quant", "Q4_K_M")
    model = json.loads(daemon.run("show", "gpt2", "--json"))
    assert (model["quant"], model["kind"], model["context"]) == ("q4_k_m", "completion", 1024)
    assert daemon.text("gpt2", "The United States of", max_tokens=1) == " America"
    assert "quantised already" in daemon.refuses(
        "import", model["files"][0]["path"], "--quant", "q8_0"
    )


def test_a_new_model_comes_with_advice_that_suits_its_kind(daemon, tmp_path, tiny_file):
    assert "Try: rockling run tiny" in daemon.run("import", tiny_file)
    for name, write, body in (
        ("embedder", write_embedder, {"input": "Hi"}),
        ("reranker", write_reranker, {"query": "Hi", "documents": ["Hello"]}),
    ):
        advice = daemon.run("import", write(tmp_path / f"{name}.gguf"))
        assert "rockling run" not in advice and daemon.run("pull", name) == advice
        assert daemon.http.post(advice.split()[-1], json={"model": name} | body).is_success


def test_a_setting_shows_its_invisible_characters(daemon, tiny_file):
    def printed(*arguments):
        process = daemon.spawn(*arguments)
        resource.prlimit(process.pid, resource.RLIMIT_AS, (2**30, 2**30))
        output, errors = process.communicate()
        assert process.returncode == 0, errors[-500:]
        return output

    daemon.add("m", tiny_file, stop=["\u2028", "\x7f\u202e\U000e0067"])
    shown = '"20\\u00a0\u00b0C \U0001f469\\u200d\U0001f373"'
    assert shown in printed("set", "m", f"system={json.loads(shown)}")
    for listing in (printed("set", "m"), printed("show", "m")):
        assert shown in listing and r'["\u2028","\u007f\u202e\udb40\udc67"]' in listing
    assert printed("set", "m", "system=" + "a\xa0" * 1000).endswith("...\n")


def test_import_explains_what_it_cannot_take(daemon, tmp_path):
    (folder := tmp_path / "odd").mkdir()
    assert "no file or folder" in daemon.refuses("import", folder / "absent")
    assert "holds no GGUF" in daemon.refuses("import", folder)
    (folder / "config.json").write_text(
        '{"architectures": ["OddForCausalLM"], "model_type": "odd"}'
    )
    (folder / "model.safetensors").write_bytes(b"\2\0\0\0\0\0\0\0{}")
    message = daemon.refuses("import", folder)
    assert "OddForCausalLM" in message and "GGUF" in message
    assert daemon.listed() == {}


def test_an_import_that_is_cut_short_leaves_nothing(daemon):
    download = daemon.admin.post(
        "/imports", json={"files": [{"name": "m.gguf", "size": 99}]}
    ).json()
    response = daemon.admin.put(f"/downloads/{download['id']}/content", content=b"GGUF")
    assert "cut short" in error_of(response, 400)["message"]
    assert list(daemon.models.rglob("*.gguf")) == []


def test_settings_are_typed_loosely_checked_together_and_kept(daemon, tiny_file):
    daemon.add("m", tiny_file)
    daemon.run(
        "set",
        "m",
        "Context= 256",
        "flash-attention=False",
        "MMAP=off",
        "tensor_split=3, 1",
        "stop=, ",
    )
    for wrong, remedy in {
        "contxt=1": "`context`",
        "context=9999": "512",
        "top_p=2": "0 to 1",
        "kv_type=f8": "f16, q4_0, q8_0",
        "engine=gpu": "llamacpp",
        "keep_alive=soon": "5m",
        "cut=(": "regular expression",
        "template={% if %}": "not valid Jinja",
        "template=/tmp/chat.jinja": "@FILE",
        "kv_type=q8_0": "flash attention",
        "context": "KEY=VALUE",
    }.items():
        assert remedy in daemon.refuses("set", "m", "top_k=1", wrong)
    assert "0 to" in daemon.refuses("config", f"memory_limit_mb={10**30}")
    daemon.run("config", "max_choices=2", "allowed_hosts=AI.example.org, b.example.org")
    daemon.restart()
    values = json.loads(daemon.run("set", "m", "--json"))
    expected = {
        "context": 256,
        "flash_attention": "off",
        "mmap": False,
        "tensor_split": [3, 1],
        "stop": [", "],
        "top_k": 40,
    }
    assert {name: values[name] for name in expected} == expected
    assert "context length is 256" in daemon.complete("m", [65] * 300).text
    assert "limit is 2" in daemon.complete("m", n=3).text
    assert daemon.http.get("/v1/models", headers={"Host": "ai.example.org"}).is_success
    daemon.run("set", "m", "context=")
    assert daemon.complete("m", [65] * 300).is_success


def test_settings_shape_the_prompt_and_the_reply(shared, tmp_path):
    def reply(**fields):
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        return shared.openai.chat.completions.create(
            model="smol", messages=messages, temperature=0, **fields
        )

    (template := tmp_path / "t.jinja").write_text(
        "{{ messages[0].content }}\r\n{{ messages | length }}", "utf-8-sig"
    )
    shared.run("set", "smol", f"template=@{template}", "system=Hello")
    assert reply(max_tokens=1).usage.prompt_tokens == 3
    shared.set(
        "smol", template=None, system=None, cut=r"of \w+ ", trim_prefix="The", trim_whitespace=True
    )
    streamed = "".join(chunk.choices[0].delta.content or "" for chunk in reply(stream=True))
    assert reply().choices[0].message.content == streamed == "capital is Paris."
    shared.set("smol", cut=None, trim_prefix=None, trim_whitespace=None)


def test_adapters_are_chosen_per_request_and_share_no_prefix(daemon, tiny_file, tmp_path):
    prompt, lora = "x" * 100, write_lora(tmp_path / "Pirate.gguf", seed=1)
    base = daemon.text(daemon.add("m", tiny_file), prompt)
    assert "adapter add" in daemon.refuses("import", lora)
    assert "not an adapter" in daemon.refuses("adapter", "add", "m", tiny_file)
    assert daemon.run("adapter", "add", "m", lora) == "m+pirate is ready.\n"
    adapted = daemon.complete("M+Pirate", prompt).json()
    assert adapted["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    assert adapted["choices"][0]["text"] != base
    assert daemon.text("m+pirate@0", prompt) == daemon.text("m", prompt) == base
    assert [model.id for model in daemon.openai.models.list()] == ["m", "m+pirate"]
    daemon.run("adapter", "rm", "m", "pirate")
    assert "has no adapter" in error_of(daemon.complete("m+pirate"), 404)["message"]


def test_the_catalogue_recommends_one_model_that_fits(daemon):
    daemon.configure(memory_limit_mb=3000)
    entries = json.loads(daemon.run("catalogue", "--json"))
    [recommended] = [entry for entry in entries if entry["recommended"]]
    assert recommended["fits"] and not all(entry["fits"] for entry in entries)
    assert "recommended" in daemon.run("catalogue")
