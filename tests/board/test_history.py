import time

import pytest
from msgspec.structs import replace

from appliance.board.history import History
from appliance.board.readings import Cpu, Npu, Sensors
from tests.support.boards import RK3588

NOON = 1_800_000_000


@pytest.fixture
def sensors(machine, tmp_path):
    machine(RK3588)
    return Sensors(tmp_path)


def test_two_days_leave_one_and_write_nothing(sensors, tmp_path):
    history, readings = History(sensors, tmp_path / "history"), sensors.read()
    for now in range(NOON, NOON + 2 * 86400, 10):
        history.add(readings, now)
    assert [len(history.last(span, NOON)) for span in ("hour", "day")] == [360, 288]
    assert history.last("day", now)[0].time == NOON + 86400
    assert history.last("day", now + 86400) == []
    assert not (tmp_path / "history").exists()


def test_a_days_point_has_the_mean_load_and_the_peak_heat(sensors, tmp_path):
    history, calm = History(sensors, tmp_path / "history"), sensors.read()
    busy = replace(calm, cpu=Cpu([80, 40]), npu=Npu("rknpu", "0.9.8", [50, 55, 0]), throttled=True)
    history.add(calm, NOON)
    history.add(replace(busy, temperatures={"a": 50, "b": 86}), NOON + 10)
    history.add(replace(calm, npu=Npu("rknpu", "0.9.8", None)), NOON + 20)
    [point] = history.last("day", NOON + 20)
    assert (point.cpu_load, point.npu_load) == (60, [25, 50, 50])
    assert (point.temperature, point.throttled, point.memory_used) == (86, True, 2_048_000_000)


@pytest.mark.parametrize("step", [-3607, 10**8 + 7])
def test_samples_move_with_a_clock_that_is_set(sensors, tmp_path, monkeypatch, step):
    history, unset = History(sensors, tmp_path / "history"), time.time
    for now in (NOON, NOON + 900):
        history.add(sensors.read(), now)
    monkeypatch.setattr(time, "time", lambda: unset() + step)
    hour, day = (history.last(span, NOON + step + 900) for span in ("hour", "day"))
    assert [sample.time for sample in hour] == [NOON + step, NOON + step + 900]
    assert [sample.time for sample in day] == [it.time - it.time % 300 for it in hour]


def test_a_days_point_keeps_its_peak_across_a_restart(sensors, tmp_path):
    for now, heat in ((NOON, 86), (NOON + 10, 50)):
        history = History(sensors, tmp_path / "history")
        history.add(replace(sensors.read(), temperatures={"a": heat}), now)
        history.save()
    assert [point.temperature for point in history.last("day", now)] == [86]
    assert [sample.temperature for sample in history.last("hour", now)] == [86, 50]


def test_a_saved_history_returns_and_a_damaged_one_is_dropped(sensors, tmp_path):
    file = tmp_path / "history"
    history = History(sensors, file)
    history.add(sensors.read(), NOON)
    history.save()
    assert History(sensors, file).last("day", NOON) == history.last("day", NOON) != []
    for damage in (file.read_bytes()[:50], b"\xff\x00", b'{"week": []}'):
        file.write_bytes(damage)
        assert History(sensors, file).last("day", NOON) == []


@pytest.mark.parametrize("span", ["hour", "day"])
def test_a_boot_in_the_past_shows_no_future_even_before_its_first_sample(sensors, tmp_path, span):
    earlier = History(sensors, tmp_path / "history")
    earlier.add(sensors.read(), NOON)
    earlier.save()
    assert History(sensors, tmp_path / "history").last(span, NOON - 10**8) == []
