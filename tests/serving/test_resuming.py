"""What was loaded comes back after a restart."""

from appliance.core.state_file import write_sealed
from tests.serving.test_residency import room_for
from tests.support.daemon import eventually


def ready(daemon):
    return {name for name, model in daemon.loaded().items() if model["state"] == "ready"}


def test_loaded_models_come_back_with_the_keep_alive_that_apps_named(daemon, tiny_file):
    for name, keep_alive in {"stopped": None, "usual": None, "long": "2h", "forever": -1}.items():
        daemon.text(daemon.add(name, tiny_file), keep_alive=keep_alive)
    daemon.run("stop", "stopped")
    daemon.restart()
    eventually(lambda: ready(daemon) == {"usual", "long", "forever"})
    left = {name: model["unloads_in"] for name, model in daemon.loaded().items()}
    assert left["usual"] <= 1800 < left["long"] <= 7200
    assert left["forever"] is None
    assert daemon.log.count("Loading stopped") == 1


def test_they_come_back_after_a_power_cut(daemon, tiny_file):
    daemon.text(daemon.add("a", tiny_file))
    eventually((daemon.home / "loaded").exists)
    daemon.kill()
    daemon.start()
    eventually(lambda: ready(daemon) == {"a"})


def test_one_that_fails_holds_up_no_other_and_is_tried_once(daemon, tiny_file):
    for name in ("good", "gone"):
        daemon.text(daemon.add(name, tiny_file))
    file = daemon.models / daemon.get("/models/gone")["files"][0]["path"]
    daemon.stop()
    file.unlink()
    for _ in range(2):
        daemon.start()
        eventually(lambda: ready(daemon) == {"good"})
        daemon.stop()
    assert daemon.log.count("Cannot load gone again") == 1


def test_a_damaged_list_is_ignored(daemon, tiny_file):
    expected = daemon.text(daemon.add("a", tiny_file))
    daemon.stop()
    (daemon.home / "loaded").write_bytes(b"\0" * 20)
    daemon.start()
    assert daemon.loaded() == {}
    assert daemon.text("a") == expected


def test_they_keep_their_order_through_restarts_and_none_displaces_another(daemon, tiny_file):
    for name in "abc":
        daemon.add(name, tiny_file)
    for name in "abca":
        daemon.text(name)
    daemon.restart()
    daemon.restart()  # While they are still loading.
    eventually(lambda: ready(daemon) == set("abc"))
    room_for(daemon, 2)
    eventually(lambda: set(daemon.loaded()) == set("ac"))
    daemon.stop()
    write_sealed(daemon.home / "loaded", dict.fromkeys("acb"))  # As if there had been more memory.
    loads = daemon.log.count("Loading b")
    daemon.start()
    eventually(lambda: ready(daemon) == set("ac"))
    daemon.text("a")
    assert daemon.log.count("Loading b") == loads
