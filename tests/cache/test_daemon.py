"""The cache as apps and the owner meet it."""

import json
import random

import pytest

from tests.support.daemon import Daemon, eventually
from tests.support.tiny_models import write_gguf, write_lora

HOUSE = "\n".join(f"Lamp {n} is in room {n * n}." for n in range(40))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {it: write_gguf(folder / f"{it}.gguf", it, context=4096)[0] for it in ("llama", "mamba")}


@pytest.fixture(scope="module")
def home(tmp_path_factory, files):
    with Daemon(tmp_path_factory.mktemp("home")) as daemon:
        for name, file in files.items():
            daemon.add(name, file)
        yield daemon


@pytest.fixture(autouse=True)
def empty(request):
    if "home" in request.fixturenames:
        assert request.getfixturevalue("home").admin.delete("/cache").status_code == 204


def ask(daemon, model, question, system=HOUSE, **fields):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    return daemon.openai.chat.completions.create(
        model=model, messages=messages, temperature=0, max_tokens=12, **fields
    )


def share(reply):
    return reply.usage.prompt_tokens_details.cached_tokens / reply.usage.prompt_tokens


def saved(daemon):
    return {model["name"]: model["entries"] for model in daemon.get("/cache")["models"]}


def unload(daemon, model):
    daemon.admin.delete(f"/loaded/{model}").raise_for_status()
    eventually(lambda: model not in daemon.loaded())


def test_a_prompt_asked_once_outlasts_a_restart_and_one_asked_twice_a_kill(home):
    first = ask(home, "llama", "Is it on?")
    home.restart()
    again = ask(home, "llama", "Is it on?")
    assert share(first) == 0 and share(again) > 0.9
    assert again.choices[0].message == first.choices[0].message

    ask(home, "mamba", "Who is in?"), ask(home, "mamba", "Is it dark?")
    eventually(lambda: "mamba" in saved(home))
    home.kill()
    home.start()
    assert share(ask(home, "mamba", "Lights out")) > 0.9


def test_a_damaged_file_costs_only_time(home):
    expected = ask(home, "llama", "Is it on?").choices[0].message
    unload(home, "llama")
    [state] = home.home.glob("cache/states/*/*.state")
    with state.open("r+b") as file:
        file.seek(state.stat().st_size // 2)
        file.write(random.Random(0).randbytes(512))
    reply = ask(home, "llama", "Is it on?")
    assert (share(reply), reply.choices[0].message) == (0, expected)


def test_the_owner_sees_clears_and_turns_off_the_cache(home):
    def fill():
        ask(home, "llama", "One"), ask(home, "llama", "Two")
        eventually(lambda: saved(home))

    def files():
        return {it.name for it in (home.home / "cache").rglob("*") if it.is_file()} - {"written"}

    fill()
    assert "llama" in home.run("cache")
    view = json.loads(home.run("cache", "--json"))
    assert 0 < view["size"] <= view["written_today"]
    home.run("cache", "clear")
    assert not files() and share(ask(home, "llama", "Three")) == 0

    fill()
    home.configure(cache=False)
    assert not files()
    assert [share(ask(home, "llama", "Four")) for _ in range(2)] == [0, 0]
    unload(home, "llama")
    assert not files()

    home.configure(cache=None)
    fill()
    home.configure(cache_disk_mb=0)
    assert not files() and share(ask(home, "llama", "Five")) > 0.9
    home.configure(cache_disk_mb=None)


def test_entries_go_with_their_model(home, files):
    for model in (home.add("visitor", files["llama"]), "llama"):
        ask(home, model, "One"), ask(home, model, "Two")
    eventually(lambda: len(saved(home)) == 2)
    home.admin.delete("/models/visitor").raise_for_status()
    eventually(lambda: "visitor" not in home.loaded())
    assert len(list(home.home.glob("cache/states/*"))) == 1


def test_an_adapters_entries_go_with_it(home, tmp_path):
    home.run("adapter", "add", "llama", str(write_lora(tmp_path / "poet.gguf", seed=1)))
    for model in ("llama", "llama+poet"):
        ask(home, model, "One"), ask(home, model, "Two")
    eventually(lambda: saved(home) == {"llama": 2})
    home.admin.delete("/adapters/llama+poet").raise_for_status()
    eventually(lambda: saved(home) == {"llama": 1})
    unload(home, "llama")
    assert saved(home) == {"llama": 1}
    assert share(ask(home, "llama", "Three")) > 0.9
    eventually(lambda: b"poet" not in (home.home / "cache/preambles").read_bytes())


def test_a_known_prompt_is_computed_for_a_new_default_before_anyone_asks(home):
    tools = [{"type": "function", "function": {"name": "switch", "description": "Lights out"}}]
    home.run("use", "llama")
    ask(home, "default", "One", tools=tools), ask(home, "default", "Two", tools=tools)
    home.restart()
    home.run("use", "mamba")
    eventually(lambda: "Computed a known prompt for mamba" in home.log)
    assert {it["priority"] for it in home.get("/activity") if it["route"] == "warming"} == {"low"}
    assert share(ask(home, "default", "Lights out", tools=tools)) > 0.9


@pytest.mark.parametrize(
    ("system", "hint"),
    [
        ("Hello.\nIt is 09:4{}.\n" + HOUSE, "A clock in line 2 of this app's system prompt costs"),
        ("Secret {}.\n" + HOUSE, "Text that changes in line 1"),
        (HOUSE + "\nIt is 09:4{}.", None),
        (HOUSE, None),
    ],
    ids=["clock", "other text", "clock at the end", "steady"],
)
def test_the_record_says_what_defeats_the_cache(home, system, hint):
    for minute in range(2):
        ask(home, "llama", "Lights out", system.format(minute))
    second, first = home.get("/activity")[:2]
    assert first["cache_hint"] is None
    assert second["cache_hint"].startswith(hint) if hint else second["cache_hint"] is None
    assert "Secret" not in json.dumps(second) and "Lamp" not in home.log


def test_a_real_model_says_the_same_from_memory_and_from_disk(shared):
    def answer():
        reply = ask(shared, "smol", "Which room is lamp 3 in?", system)
        return share(reply), reply.choices[0].message.content

    system = f"You look after a house.\n{HOUSE[:400]}"
    cold, plain = answer()
    ask(shared, "smol", "Hello", "Another app.")
    from_memory = answer()
    unload(shared, "smol")
    from_disk = answer()
    assert cold < 0.1 and from_memory[0] > 0.9 and from_disk[0] > 0.9
    assert from_memory[1] == from_disk[1] == plain
