import re

import pytest

from appliance.board.memory import memory
from appliance.board.storage import Space
from tests.support.daemon import Daemon, error_of, eventually


def room_for(daemon, count):
    daemon.configure(memory_limit_mb=int(daemon.get("/models/a")["memory"] * (count + 0.5) / 1e6))


def test_the_least_recently_used_model_makes_room(daemon, tiny_file):
    for name in "abc":
        daemon.add(name, tiny_file)
    room_for(daemon, 2)
    for name in "abac":
        daemon.text(name)
    assert sorted(daemon.loaded()) == ["a", "c"]


def test_a_pinned_model_loads_at_start_and_no_app_moves_it(daemon, tiny_file):
    daemon.add("a", tiny_file, pinned="Yes")
    daemon.add("b", tiny_file)
    room_for(daemon, 1)
    daemon.restart()
    eventually(lambda: daemon.loaded().get("a", {}).get("state") == "ready")
    worker = daemon.worker("a")
    daemon.text("a", keep_alive=0)
    assert "beside the pinned a" in error_of(daemon.complete("b"), 507)["message"]
    assert "pinned=false" in daemon.refuses("stop", "a")
    assert daemon.worker("a") == worker
    worker.kill()
    eventually(lambda: daemon.loaded().get("a", {}).get("pid") not in (None, worker.pid))


def test_keep_alive_is_the_last_that_an_app_named_or_else_the_models(daemon, tiny_file):
    daemon.text(daemon.add("a", tiny_file), keep_alive="1h30m")
    assert 5000 < daemon.loaded()["a"]["unloads_in"] <= 5400
    daemon.text("a", keep_alive="-1")
    daemon.text("a")
    assert daemon.loaded()["a"]["unloads_in"] is None
    daemon.run("stop", "a")
    daemon.text("a")
    daemon.set("a", keep_alive="1s")
    eventually(lambda: not daemon.loaded())


def test_lowering_the_memory_limit_unloads(daemon, tiny_file):
    daemon.text(daemon.add("a", tiny_file))
    daemon.configure(memory_limit_mb=10)
    eventually(lambda: not daemon.loaded())
    assert "memory_limit_mb" in error_of(daemon.complete("a"), 507)["message"]


def test_the_estimate_covers_what_a_real_worker_takes(shared):
    shared.admin.delete("/loaded/smol")
    shared.text("smol", "word " * 600)
    taken, estimate = shared.worker("smol").memory_info().rss, shared.loaded()["smol"]["memory"]
    assert taken < estimate < 2 * taken


CGROUPS = {
    "proc/self/cgroup": "0::/system.slice/rockling.service",
    "sys/fs/cgroup/system.slice/rockling.service/memory.max": "max",
    "sys/fs/cgroup/system.slice/memory.max": "300000000",
    "sys/fs/cgroup/system.slice/memory.current": "150000000",
    "sys/fs/cgroup/system.slice/memory.stat": "inactive_file 60000000\nactive_file 40000000",
}
OLD_CGROUPS = {
    "proc/self/cgroup": "5:cpu:/x\n4:memory:/box",
    "sys/fs/cgroup/memory/box/memory.limit_in_bytes": "300000000",
    "sys/fs/cgroup/memory/box/memory.usage_in_bytes": "150000000",
    "sys/fs/cgroup/memory/box/memory.stat": "total_inactive_file 100000000",
}


def write_tree(root, files):
    for name, text in (
        files | {"proc/meminfo": "MemTotal: 8000000 kB\nMemAvailable: 6000000 kB"}
    ).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


@pytest.mark.parametrize(
    ("files", "expected"),
    [({}, (8_192_000_000, 6_144_000_000)), (CGROUPS, (3e8, 2.5e8)), (OLD_CGROUPS, (3e8, 2.5e8))],
)
def test_memory_is_the_tightest_of_the_machine_and_its_cgroups(
    tmp_path, monkeypatch, files, expected
):
    monkeypatch.setenv("ROCKLING_SYSROOT", str(write_tree(tmp_path, files)))
    assert memory() == Space(*expected)


def test_a_model_that_cannot_fit_its_cgroup_is_refused_with_both_figures(tmp_path, tiny_file):
    with Daemon(tmp_path, ROCKLING_SYSROOT=write_tree(tmp_path / "root", CGROUPS)) as daemon:
        response = daemon.complete(daemon.add("a", tiny_file))
        assert re.search(
            r"needs \d+ MB of memory, and 50 MB can be had", error_of(response, 507)["message"]
        )
        assert response.headers["x-should-retry"] == "false"
        assert "Loading" not in daemon.log


def test_a_context_with_fewer_tokens_than_seats_still_loads(daemon, tiny_file):
    daemon.add("m", tiny_file, context=4, parallel=16)
    assert daemon.complete("m", "a").json()["usage"]["total_tokens"] <= 4
    assert daemon.complete("m", "abcdefg").json()["error"]["code"] == "context_length_exceeded"
