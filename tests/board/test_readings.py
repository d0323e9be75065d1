import time
from itertools import cycle

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from appliance.board import npu, thermal
from appliance.board.cpu import CpuMeter
from appliance.board.readings import Sensors
from appliance.board.storage import on_sd_card
from tests.support import boards
from tests.support.boards import DEBUGFS, RK3588, THERMAL


@pytest.fixture
def readings(machine, tmp_path):
    def read(files):
        machine(files)
        return msgspec.to_builtins(Sensors(tmp_path / "not/made/yet").read())

    return read


def test_an_rk3588_on_the_vendor_kernel(readings):
    seen = readings(RK3588)
    assert seen["board"] == {
        "name": "Orange Pi 5",
        "soc": "rk3588",
        "kernel": "6.1.115-vendor-rk35xx",
    }
    assert seen["npu"] == {"kernel_module": "rknpu", "driver": "0.9.8", "load": [0, 45, 100]}
    assert {name: tuple(clock.values()) for name, clock in seen["clocks"].items()} == {
        "cpu0": (408e6, 1800e6, "ondemand"),
        "cpu4": (408e6, 2256e6, "ondemand"),
        "cpu6": (408e6, 2256e6, "ondemand"),
        "npu": (300e6, 1000e6, "rknpu_ondemand"),
        "memory": (528e6, 2112e6, "dmc_ondemand"),
    }
    assert seen["memory"] == {"total": 8_192_000_000, "available": 6_144_000_000}
    assert seen["swap"] == {"total": 4_096_000_000, "available": 3_072_000_000}
    assert 0 < seen["disk"]["available"] <= seen["disk"]["total"]
    assert len(seen["temperatures"]) == 7 and seen["temperatures"]["npu-thermal"] == 47.6
    assert (seen["throttled"], seen["fan"]) == (False, {"rpm": None, "percent": 40})


@pytest.mark.parametrize(
    ("files", "soc", "its_npu", "clocks", "zones", "fan"),
    [
        (boards.RK3588_MAINLINE, "rk3588", ("rocket", None, None), "cpu0 cpu4 cpu6", 7, (None, 25)),
        (boards.RK3576, "rk3576", ("rknpu", "0.9.7", [0, 12]), "cpu0 cpu4 npu memory", 6, ()),
        (boards.RK3566, "rk3566", ("rknpu", "0.8.8", [7]), "cpu0 npu memory", 2, ()),
        (boards.RASPBERRY_PI, None, (None, None, None), "cpu0", 1, (2900, 29)),
        (boards.PC, None, (None, None, None), "cpu0 cpu1", 3, ()),
    ],
)
def test_other_machines_show_what_they_have(readings, files, soc, its_npu, clocks, zones, fan):
    seen = readings(files)
    assert seen["board"]["soc"] == soc
    assert tuple(seen["npu"].values()) == its_npu
    assert list(seen["clocks"]) == clocks.split()
    assert len(seen["temperatures"]) == zones
    assert tuple((seen["fan"] or {}).values()) == fan


def test_sensors_with_one_name_are_all_kept(readings):
    assert readings(boards.PC)["temperatures"] == {"nvme": 35.9, "nvme-2": 37.9, "k10temp": 48.1}


def test_what_cannot_be_read_is_unknown(readings):
    seen = readings({name: "" for name in RK3588 if "device-tree" not in name})
    assert seen["npu"] == {"kernel_module": None, "driver": None, "load": None}
    assert seen["clocks"]["memory"] == {"hertz": None, "top_hertz": None, "governor": None}
    assert seen["temperatures"] == {}
    assert [seen[name] for name in ("swap", "throttled", "fan")] == [None] * 3


def test_load_is_unknown_without_debugfs_until_the_folder_is_shared(machine):
    machine(RK3588 | {f"{DEBUGFS}/load": None, f"{DEBUGFS}/version": None})
    assert (npu.driver_version(), npu.load()) == ("0.9.8", None)
    machine({"run/rockling/rknpu/load": "NPU load:  Core0: 31%, Core1:  0%, Core2:  2%,"})
    assert npu.load() == [31, 0, 2]


def test_a_sensor_that_is_off_is_left_out(readings):
    seen = readings(RK3588 | {f"{THERMAL}/thermal_zone5/temp": -274000})
    assert "gpu-thermal" not in seen["temperatures"]


def test_a_running_fan_is_not_throttling_but_a_lowered_clock_is(machine):
    machine(boards.RK3588_MAINLINE)
    assert thermal.throttled() is False
    machine({f"{THERMAL}/cooling_device0/cur_state": 2})
    assert thermal.throttled() is True


def test_cpu_load_covers_the_time_between_readings(machine):
    def stat(*cores):
        lines = [f"cpu{n} {busy} 0 0 {idle} 0 0 0 0 0 0" for n, (busy, idle) in enumerate(cores)]
        machine({"proc/stat": "\n".join(["cpu  9 9 9 9 9 9 9 9 0 0", *lines, "intr 5"])})
        time.sleep(0.5)

    stat((100, 100), (500, 0))
    meter = CpuMeter()
    stat((125, 175), (600, 0))
    assert meter.load() == [25, 100]
    stat((150, 200))
    assert meter.load() is None


def test_the_mount_nearest_to_the_folder_decides_what_disk_it_is_on(machine, tmp_path):
    machine(boards.RK3588_MAINLINE)
    ssd = f"/dev/mmcblk1p1 / ext4 rw 0 0\n/dev/sda1 {tmp_path}/my\\040ssd ext4 rw 0 0"
    machine({"proc/mounts": ssd})
    (tmp_path / "link").symlink_to(tmp_path / "my ssd")
    assert on_sd_card(tmp_path / "my ssd2")
    assert not on_sd_card(tmp_path / "my ssd/models") and not on_sd_card(tmp_path / "link/models")


def test_an_sd_card_is_found_behind_dev_root(machine, tmp_path):
    machine(boards.RK3588_MAINLINE | {"proc/mounts": "/dev/root / ext4 rw 0 0"})
    assert not on_sd_card(tmp_path)
    machine(
        {
            "proc/self/mountinfo": "17 1 179:2 / / rw shared:1 - ext4 /dev/root rw",
            "sys/dev/block/179:2/uevent": "MAJOR=179\nMINOR=2\nDEVNAME=mmcblk1p2\nPARTN=2",
        }
    )
    assert on_sd_card(tmp_path)


_SENSOR_FILES = sorted(name for name in RK3588 if name.startswith("sys/") and "/drm/" not in name)
_GIBBERISH = st.text("0123456789-.:% ²٣\n\0avC", max_size=30) | st.just("9" * 5000)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(_GIBBERISH, min_size=1, max_size=5))
def test_gibberish_from_a_driver_breaks_nothing(machine, tmp_path, texts):
    machine(dict(zip(_SENSOR_FILES, cycle(texts))))
    seen = Sensors(tmp_path).read()
    assert msgspec.json.decode(msgspec.json.encode(seen), type=type(seen)) == seen
