import json

import pytest

from appliance.board.clocks import GovernorSwitch
from tests.support.boards import BOOT_ID, PC, POLICY, RK3588, THERMAL, write_tree
from tests.support.daemon import Daemon, eventually

MEMORY = "sys/class/devfreq/dmc/governor"
NPU = "sys/class/devfreq/fdab0000.npu/governor"
TOPS = {0: "1800000", 4: "2256000", 6: "2256000"}
FLOORS = {f"{POLICY}{core}/scaling_min_freq": top for core, top in TOPS.items()}
STOCK = {name: str(it) for name, it in RK3588.items() if name.endswith(("governor", "min_freq"))}
# A CPU's governor stays, since the kernel would discard its tuning.
RAISED = STOCK | FLOORS | {MEMORY: "performance", NPU: "performance"}


def governors(root):
    return {name: (root / name).read_text().strip() for name in STOCK}


def heat(degrees):
    return {f"{THERMAL}/thermal_zone1/temp": degrees * 1000}


def test_clocks_follow_work_heat_the_setting_a_crash_and_a_stop(tmp_path, endless_file):
    root = write_tree(tmp_path / "root", RK3588)

    def become(expected):
        eventually(lambda: governors(root) == expected)

    with Daemon(tmp_path, ROCKLING_SYSROOT=root) as daemon:
        daemon.add("m", endless_file, context=200_000)
        assert governors(root) == STOCK
        with daemon.endless("m"):
            become(RAISED)
            write_tree(root, heat(84))
            become(STOCK)
            write_tree(root, heat(60))
            become(RAISED)
            daemon.configure(raise_clocks=False)
            become(STOCK)
            daemon.configure(raise_clocks=True)
            become(RAISED)
        become(STOCK)

        with daemon.endless("m"):
            become(RAISED)
            daemon.kill()
        assert governors(root) == RAISED
        daemon.start()
        become(STOCK)

        with daemon.endless("m"):
            become(RAISED)
    assert governors(root) == STOCK
    assert "bigcore0-thermal is at 84 °C" in daemon.log


def test_another_makers_machine_is_left_alone(tmp_path, tiny_file):
    file = write_tree(tmp_path / "root", PC) / f"{POLICY}0/scaling_min_freq"
    written = file.stat().st_mtime_ns
    with Daemon(tmp_path, ROCKLING_SYSROOT=tmp_path / "root") as daemon:
        daemon.text(daemon.add("m", tiny_file))
    assert file.stat().st_mtime_ns == written


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "journal"


def test_a_hot_board_has_to_cool_well_before_clocks_rise_again(machine, journal):
    root, switch = machine(RK3588), GovernorSwitch(journal)
    for degrees, expected in [(79, RAISED), (80, STOCK), (75, STOCK), (69, RAISED), (75, RAISED)]:
        machine(heat(degrees))
        switch.hold()
        assert governors(root) == expected


def test_the_owners_own_governors_stay(machine, journal):
    chosen = {f"{POLICY}0/scaling_governor": "performance", MEMORY: "userspace"}
    root, switch = machine(RK3588 | chosen), GovernorSwitch(journal)
    switch.hold()
    assert governors(root) == RAISED | chosen | {f"{POLICY}0/scaling_min_freq": "408000"}
    meanwhile = {f"{POLICY}4/scaling_min_freq": "816000", NPU: "powersave"}
    machine(meanwhile)
    switch.restore()
    assert governors(root) == STOCK | chosen | meanwhile


def test_a_floor_that_heat_has_capped_is_restored_too(machine, journal):
    root, switch = machine(RK3588), GovernorSwitch(journal)
    switch.hold()
    machine({f"{POLICY}4/scaling_{limit}_freq": 1608000 for limit in ("min", "max")})
    switch.restore()
    assert governors(root) == STOCK


def test_a_cluster_whose_floor_was_not_granted_is_raised_by_its_governor(machine, journal):
    root, switch = machine(RK3588 | {f"{POLICY}4/scaling_min_freq": None}), GovernorSwitch(journal)
    governor = root / f"{POLICY}4/scaling_governor"
    switch.hold()
    assert governor.read_text() == "performance\n"
    switch.restore()
    assert governor.read_text() == "ondemand\n"


def test_governors_that_an_earlier_release_left_raised_are_restored(machine, journal):
    root = machine(RK3588 | {f"{POLICY}4/scaling_governor": "performance", NPU: "performance"})
    originals = {"cpu4": "ondemand", "npu": STOCK[NPU]}
    journal.write_text(json.dumps({"boot": RK3588[BOOT_ID], "governors": originals}))
    GovernorSwitch(journal).recover()
    assert governors(root) == STOCK


def test_the_journal_is_written_once_for_many_requests(machine, journal):
    root, switch = machine(RK3588), GovernorSwitch(journal)
    switch.hold()
    switch.restore()
    journal.write_text("untouched")
    switch.hold()
    assert (journal.read_text(), governors(root)) == ("untouched", RAISED)


def test_a_journal_from_an_earlier_boot_or_a_damaged_one_is_void(machine, journal):
    root = machine(RK3588)
    GovernorSwitch(journal).hold()
    machine({BOOT_ID: "another"})
    GovernorSwitch(journal).recover()
    journal.write_bytes(b'{"boot": "\xff')
    GovernorSwitch(journal).recover()
    assert governors(root) == RAISED and not journal.exists()


def test_clocks_that_could_not_be_restored_after_a_crash_are_not_raised(machine, journal, caplog):
    root, switch = machine(RK3588), GovernorSwitch(journal / "no/such/folder")
    switch.hold()
    switch.hold()
    assert governors(root) == STOCK
    assert len(caplog.records) == 1
