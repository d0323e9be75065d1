from pathlib import PurePath

import pytest

from appliance.board import doctor
from appliance.board.findings import CheckContext
from appliance.board.storage import Space
from appliance.core.home import Home
from appliance.settings.appliance import Config
from appliance.status.doctor import examine
from tests.support import boards
from tests.support.boards import DEBUGFS, POLICY, RK3588, THERMAL

# These depend on the machine that runs the tests.
OF_THE_HOST = ("descriptors", "disk")
DMC = "sys/class/devfreq/dmc"


@pytest.fixture
def findings(machine):
    def run(files, raise_clocks=True, runtimes=list):
        machine(files)
        found = doctor.run_checks(CheckContext(Home.from_environment(), raise_clocks, runtimes))
        assert all(finding.remedy for finding in found if finding.level != "ok")
        return {finding.check: finding for finding in found}

    return run


def troubles(findings):
    return {n: f.level for n, f in findings.items() if f.level != "ok" and n not in OF_THE_HOST}


@pytest.mark.parametrize(
    ("files", "expected", "words"),
    [
        (RK3588, {"npu_runtime": "warning"}, "has Rockchip's driver"),
        (boards.RK3588_MAINLINE, {"npu_driver": "failure", "sd_card": "warning"}, "`rocket`"),
        (boards.RK3576, {"npu_version": "warning", "npu_runtime": "warning"}, "RK3576"),
        (boards.RK3566, {"sd_card": "warning"}, "does not support the RK3566"),
        (boards.RASPBERRY_PI, {"sd_card": "warning"}, "no Rockchip NPU"),
        (boards.PC, {}, "no Rockchip NPU"),
        ({}, {}, "no Rockchip NPU"),
    ],
)
def test_each_machine_gets_its_findings(findings, files, expected, words):
    found = findings(files)
    assert troubles(found) == expected
    assert words in found["npu_driver"].message


def test_a_mainline_kernel_is_no_failure_once_a_back_end_is_installed(machine):
    def driver():
        return next(it for it in examine(home, Config()) if it.check == "npu_driver")

    machine(boards.RK3588_MAINLINE)
    home = Home.from_environment()
    assert driver().level == "failure" and "engine install ggml" in driver().remedy
    boards.write_tree(home.runtimes, {"ggml/libggml-rocket.so": ""})
    assert driver().level == "ok" and "`backend`" in driver().message


NO_VERSION = {"sys/module/rknpu/version": None, f"{DEBUGFS}/version": None}
HEAP = "dev/rk_dma_heap/rk-dma-heap-cma"
NO_NODE = {"sys/class/drm/renderD129/device/driver": None}


@pytest.mark.parametrize(
    ("change", "check", "level", "words"),
    [
        (NO_VERSION | NO_NODE, "npu_driver", "failure", "no driver"),
        (NO_VERSION, "npu_version", "warning", "cannot be read"),
        ({"sys/module/rknpu/version": "0.9.6"}, "npu_version", "failure", "0.9.6"),
        ({"sys/module/rknpu/version": "0.9.10"}, "npu_version", "ok", "0.9.10"),
        ({"dev/dri/renderD129": None}, "npu_access", "failure", "/dev/dri/renderD129 is hidden"),
        ({"dev/dri/card1": None}, "npu_access", "warning", "/dev/dri/card1 is hidden"),
        (NO_NODE, "npu_access", "failure", "no device"),
        (NO_NODE | {"dev/rknpu": ""}, "npu_access", "ok", "/dev/rknpu"),
        (NO_NODE | {"dev/rknpu": "", HEAP: PurePath("nowhere")}, "npu_access", "failure", HEAP),
        ({f"{DEBUGFS}/load": None}, "npu_load", "warning", "unknown"),
        ({f"{THERMAL}/thermal_zone6/temp": 82000}, "heat", "warning", "npu-thermal is at 82"),
        ({f"{THERMAL}/thermal_zone6/temp": 76000}, "heat", "ok", "npu-thermal is at 76"),
        ({f"{THERMAL}/cooling_device0/cur_state": 3}, "heat", "warning", "holding the clocks"),
        (
            {"proc/meminfo": "MemTotal: 4000000 kB\nMemAvailable: 90000 kB"},
            "memory",
            "warning",
            "92",
        ),
        ({f"{DMC}/available_governors": "dmc_ondemand"}, "clocks", "warning", "memory (dmc_"),
    ],
)
def test_one_fault_gives_one_finding(findings, change, check, level, words):
    found = findings(RK3588 | change, runtimes=lambda: ["1.3.0"])
    assert troubles(found) == ({} if level == "ok" else {check: level})
    assert words in found[check].message


def test_stock_governors_are_a_finding_when_raising_is_off(findings):
    assert "raise_clocks=true" in findings(boards.RK3588_MAINLINE, False)["clocks"].remedy
    tuned = {f"{POLICY}{core}/scaling_governor": "performance" for core in (0, 4, 6)}
    assert findings(tuned, False)["clocks"].level == "ok"


@pytest.mark.parametrize(("free", "level"), [(5e7, "failure"), (1e9, "warning"), (9e9, "ok")])
def test_free_disk_space_is_judged(findings, monkeypatch, free, level):
    monkeypatch.setattr(doctor.storage, "space", lambda _: Space(32 * 10**9, int(free)))
    assert findings({})["disk"].level == level


def test_a_models_folder_on_a_missing_disk_is_a_failure(findings, monkeypatch, tmp_path):
    (tmp_path / "ssd").symlink_to(tmp_path / "unplugged")
    monkeypatch.setenv("ROCKLING_MODELS", str(tmp_path / "ssd/models"))
    assert "cannot write the models" in findings({})["disk"].message


def test_a_check_that_throws_does_not_stop_the_rest(findings):
    found = findings(RK3588, runtimes=lambda: 1 / 0)
    assert "ZeroDivisionError" in found["npu_runtime"].message
    assert found["heat"].level == "ok"
