"""A real daemon whose wall clock steps, as on a board without a battery."""

import re
import socket
from pathlib import Path

import psutil
import pytest

from appliance.core.units import MB
from tests.support.clock import Clock
from tests.support.daemon import Daemon, eventually
from tests.support.tiny_models import write_gguf

HOUR, DAY, TWO_YEARS = 3600, 86400, 730 * 86400
# One megabyte holds its state once, and not twice.
HOUSE = "\n".join(f"Lamp {n} is in room {n * n}." for n in range(100))


@pytest.fixture
def clock(tmp_path):
    clock = Clock(tmp_path)
    clock.step(DAY // 2 - int(clock.now()) % DAY)  # At midnight UTC, the write budget begins anew.
    return clock


@pytest.fixture
def daemon(tmp_path, clock):
    with Daemon(tmp_path, **clock.variables) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def roomy_file(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("roomy") / "roomy.gguf", context=4096)[0]


def boot(daemon, clock, step):
    daemon.stop()
    clock.step(step)
    daemon.start()


def sampled(daemon, span="hour"):
    return [sample["time"] for sample in daemon.get(f"/history?span={span}")]


def ask_twice(daemon, app, model="m"):
    for question in ("One", "Two"):
        messages = [
            {"role": "system", "content": HOUSE.replace("Lamp", app)},
            {"role": "user", "content": question},
        ]
        daemon.openai.chat.completions.create(model=model, messages=messages, max_tokens=1)


def saved(daemon):
    return set(daemon.home.glob("cache/states/*/*.head"))


def test_two_years_forward_cost_no_memory_and_lose_no_sample(daemon, clock, tiny_file):
    daemon.text(daemon.add("m", tiny_file))
    process, worker = psutil.Process(daemon.process.pid), daemon.worker("m")
    before, memory = eventually(lambda: sampled(daemon)), process.memory_info().rss
    clock.step(TWO_YEARS)
    after = eventually(lambda: len(times := sampled(daemon)) > len(before) and times)
    assert after[0] == pytest.approx(before[0] + TWO_YEARS, abs=1)
    assert len(after) < len(before) + 10
    eventually(lambda: len(list(daemon.home.glob("backups/daily-*.db"))) > 1)
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    assert 1024 * int(peak[1]) < memory + 20 * MB
    assert daemon.text("m") and daemon.worker("m") == worker


def test_after_an_hour_back_all_upkeep_goes_on(daemon, clock, tiny_file, endless_file):
    daemon.text(daemon.add("pinned", tiny_file, pinned=True))
    daemon.text(daemon.add("idle", tiny_file))
    daemon.add("stuck", endless_file, context=200_000, threads=1)
    before = eventually(lambda: sampled(daemon))
    clock.step(-HOUR)
    count = len(sampled(daemon))

    daemon.set("idle", keep_alive="2s")
    eventually(lambda: "idle" not in daemon.loaded())

    (worker := daemon.worker("pinned")).kill()
    eventually(lambda: daemon.loaded().get("pinned", {}).get("pid") not in (None, worker.pid))
    daemon.text("pinned")

    with daemon.endless("stuck") as stream:
        next(stream)
        daemon.worker("stuck").suspend()
        daemon.configure(stall_seconds=1)
        assert "was silent" in list(stream)[-1]["error"]["message"]

    (daemon.models / "copied.gguf").write_bytes(tiny_file.read_bytes())
    eventually(lambda: "copied" in daemon.listed())

    after = eventually(lambda: len(times := sampled(daemon)) > count + 1 and times)
    assert after == sorted(after)
    assert after[0] == pytest.approx(before[0] - HOUR, abs=1)


@pytest.mark.parametrize("step", [TWO_YEARS, -TWO_YEARS])
def test_the_watchdog_is_fed_after_a_step(tmp_path, clock, step):
    variables = {"NOTIFY_SOCKET": tmp_path / "notify", "WATCHDOG_USEC": 300_000}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(60)
        with Daemon(tmp_path, **variables, **clock.variables):
            assert systemd.recv(100) == b"READY=1"
            clock.step(step)
            assert {systemd.recv(100) for _ in range(15)} == {b"WATCHDOG=1"}


def test_the_history_outlasts_a_boot_in_the_past(daemon, clock):
    [first, *_] = eventually(lambda: sampled(daemon))
    boot(daemon, clock, -TWO_YEARS)
    early = eventually(lambda: sampled(daemon))
    assert early[-1] <= clock.now() + 1
    clock.step(TWO_YEARS + 600)
    times = sampled(daemon)
    assert times[0] == first and times == sorted(times)
    assert times[-1] == pytest.approx(early[-1] + TWO_YEARS + 600, abs=30)
    assert len(sampled(daemon, "day")) > 1


@pytest.mark.parametrize("restarts", [False, True])
def test_a_full_cache_still_takes_new_prompts_when_the_clock_is_behind(
    daemon, clock, roomy_file, restarts
):
    ask_twice(daemon, "Lamp", daemon.add("m", roomy_file))
    [old] = eventually(lambda: saved(daemon))
    written = daemon.get("/cache")["written_today"]
    daemon.configure(cache_disk_mb=1)
    boot(daemon, clock, -TWO_YEARS) if restarts else clock.step(-TWO_YEARS)
    assert daemon.get("/cache")["written_today"] >= written
    ask_twice(daemon, "Bulb")
    eventually(lambda: saved(daemon) and old not in saved(daemon))


def test_the_write_budget_returns_when_the_clock_steps_to_another_day(daemon, clock, roomy_file):
    ask_twice(daemon, "Lamp", daemon.add("m", roomy_file))
    # The replies are written later than the prompt, and would count towards the next day.
    eventually(lambda: saved(daemon) and any(daemon.home.glob("cache/states/*/replies")))
    daemon.configure(cache_daily_mb=1)
    clock.step(DAY)
    eventually(lambda: daemon.get("/cache")["written_today"] == 0)
    ask_twice(daemon, "Bulb")
    eventually(lambda: len(saved(daemon)) == 2)


def test_a_prompt_first_seen_in_the_past_is_known_and_computed_ahead(daemon, clock, roomy_file):
    daemon.add("m", roomy_file), daemon.add("next", roomy_file)
    for app in range(31):  # As many as are remembered, but one.
        messages = [
            {"role": "system", "content": f"{app}:" * 300},
            {"role": "user", "content": "?"},
        ]
        for _ in range(2):
            daemon.openai.chat.completions.create(model="m", messages=messages, max_tokens=1)
    boot(daemon, clock, -TWO_YEARS)
    ask_twice(daemon, "Lamp", "default")
    ask_twice(daemon, "Bulb")
    daemon.run("use", "next")
    eventually(lambda: "Computed a known prompt for next" in daemon.log)


def test_a_model_added_in_the_past_does_not_become_the_default(daemon, clock, tiny_file):
    daemon.add("first", tiny_file)
    clock.step(-TWO_YEARS)
    daemon.add("a-later-one", tiny_file)
    daemon.text("default")
    assert list(daemon.loaded()) == ["first"]
