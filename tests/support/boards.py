"""What the kernels of several machines show under /proc, /sys and /dev, for ROCKLING_SYSROOT."""

from pathlib import Path, PurePath

POLICY = "sys/devices/system/cpu/cpufreq/policy"
THERMAL = "sys/class/thermal"
DEBUGFS = "sys/kernel/debug/rknpu"
BOOT_ID = "proc/sys/kernel/random/boot_id"


def write_tree(root: Path, files: dict) -> Path:
    """A path as the content makes a link, and None leaves the file out."""
    for name, content in files.items():
        file = root / name
        if content is None:
            file.unlink(missing_ok=True)
            continue
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, PurePath):
            file.symlink_to(content)
        else:
            draft = file.with_name(".draft")  # A daemon may be reading.
            draft.write_text(f"{content}" + ("" if "device-tree" in name else "\n"))
            draft.replace(file)
    return root


def _in(folder, **files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def _linux(kernel, disk):
    return {
        "proc/sys/kernel/osrelease": kernel,
        BOOT_ID: "5f0c2d4e-0000-4000-8000-000000000001",
        "proc/meminfo": "MemTotal:  8000000 kB\nMemFree: 100 kB\nMemAvailable:  6000000 kB\n"
        "SwapTotal:  4000000 kB\nSwapFree:  3000000 kB",
        "proc/mounts": f"sysfs /sys sysfs rw 0 0\n/dev/{disk} / ext4 rw,relatime 0 0",
        "sys/block/mmcblk0/device/type": "MMC",
        "sys/block/mmcblk1/device/type": "SD",
    }


def _board(name, *compatible):
    return _in("proc/device-tree", model=f"{name}\0", compatible="\0".join([*compatible, ""]))


def _clusters(governor, top_kilohertz):
    files = {}
    for first_core, top in top_kilohertz.items():
        files |= _in(
            f"{POLICY}{first_core}",
            scaling_governor=governor,
            scaling_available_governors=f"{governor} userspace powersave performance ",
            scaling_cur_freq=408000,
            scaling_min_freq=408000,
            scaling_max_freq=top,
            cpuinfo_max_freq=top,
        )
    return files


def _devfreq(device, governor, *megahertz):
    return _in(
        f"sys/class/devfreq/{device}",
        governor=governor,
        available_governors=f"{governor} userspace powersave performance simple_ondemand",
        cur_freq=megahertz[0] * 10**6,
        available_frequencies=" ".join(str(rate * 10**6) for rate in megahertz),
        load=f"100@{megahertz[0] * 10**6}Hz",
    )


def _zones(names):
    files = _in(f"{THERMAL}/cooling_device0", type="cpufreq-cpu0", cur_state=0, max_state=7)
    for index, name in enumerate(names.split()):
        zone = f"{THERMAL}/thermal_zone{index}"
        files |= _in(zone, type=f"{name}-thermal", temp=41615 + 1000 * index)
        for trip, (kind, degrees) in enumerate(
            [("passive", 75), ("passive", 85), ("critical", 115)]
        ):
            files[f"{zone}/trip_point_{trip}_type"] = kind
            files[f"{zone}/trip_point_{trip}_temp"] = degrees * 1000
    return files


def _rknpu(device, version, load):
    drivers = PurePath("../../../bus/platform/drivers")
    return {
        "sys/module/rknpu/version": version,
        **_in(DEBUGFS, version=f"RKNPU driver: v{version}", load=f"NPU load:  {load}"),
        "sys/class/drm/renderD128/device/driver": drivers / "rockchip-drm",
        "sys/class/drm/renderD129/device/driver": drivers / "RKNPU",
        "sys/class/drm/card1/device/driver": drivers / "RKNPU",
        **_in("dev/dri", card1="", renderD128="", renderD129=""),
        **_devfreq(device, "rknpu_ondemand", 300, 600, 1000),
        **_devfreq("dmc", "dmc_ondemand", 528, 1068, 1560, 2112),
    }


RK3588 = {
    **_linux("6.1.115-vendor-rk35xx", "nvme0n1p1"),
    **_board("Orange Pi 5", "rockchip,rk3588s-orangepi-5", "rockchip,rk3588"),
    **_clusters("ondemand", {0: 1800000, 4: 2256000, 6: 2256000}),
    **_rknpu("fdab0000.npu", "0.9.8", "Core0:  0%, Core1: 45%, Core2: 100%,"),
    **_devfreq("fb000000.gpu", "simple_ondemand", 300, 1000),
    **_zones("soc bigcore0 bigcore1 littlecore center gpu npu"),
    **_in("sys/class/hwmon/hwmon7", name="pwmfan", pwm1=102),
}
RK3588_MAINLINE = {
    **_linux("6.18.2-edge-rockchip64", "mmcblk1p1"),
    **_board("Radxa ROCK 5A", "radxa,rock-5a", "rockchip,rk3588s"),
    **_clusters("schedutil", {0: 1800000, 4: 2400000, 6: 2400000}),
    "proc/device-tree/npu@fdab0000/compatible": "rockchip,rk3588-rknn-core\0",
    "sys/bus/platform/drivers/rocket/fdab0000.npu/uevent": "DRIVER=rocket",
    "dev/accel/accel0": "",
    **_zones("package bigcore0 bigcore2 littlecore center gpu npu"),
    **_in(f"{THERMAL}/cooling_device1", type="pwm-fan", cur_state=1, max_state=4),
}
RK3576 = {
    **_linux("6.1.75", "mmcblk0p2"),
    **_board("ArmSoM Sige5", "armsom,sige5", "rockchip,rk3576"),
    **_clusters("ondemand", {0: 2208000, 4: 2304000}),
    **_rknpu("27700000.npu", "0.9.7", "Core0:  %, Core1: 12%,"),
    **_zones("soc bigcore little-core ddr npu gpu"),
}
RK3566 = {
    **_linux("5.10.160-rockchip", "mmcblk1p2"),
    **_board("Orange Pi 3B", "rockchip,rk3566-orangepi-3b", "rockchip,rk3566"),
    **_clusters("ondemand", {0: 1800000}),
    **_rknpu("fde40000.npu", "0.8.8", "7%"),
    **_zones("soc gpu"),
}
RASPBERRY_PI = {
    **_linux("6.12.25+rpt-rpi-2712", "mmcblk1p2"),
    **_board("Raspberry Pi 5 Model B Rev 1.0", "raspberrypi,5-model-b", "brcm,bcm2712"),
    **_clusters("ondemand", {0: 2400000}),
    **_in(f"{THERMAL}/thermal_zone0", type="cpu-thermal", temp=52350),
    **_in("sys/class/hwmon/hwmon2", name="pwmfan", pwm1=75, fan1_input=2900),
}
PC = {
    **_linux("6.8.0-45-generic", "sda2"),
    "sys/class/dmi/id/product_name": "Mini PC",
    **_clusters("powersave", {0: 4400000, 1: 4400000}),
    "sys/class/drm/renderD128/device/driver": PurePath("../../../bus/pci/drivers/amdgpu"),
    "sys/class/accel/accel0/device/driver": PurePath("../../../bus/pci/drivers/amdxdna"),
    "dev/accel/accel0": "",
    **_in("sys/class/hwmon/hwmon0", name="nvme", temp1_input=35850),
    **_in("sys/class/hwmon/hwmon1", name="nvme", temp1_input=37850),
    **_in("sys/class/hwmon/hwmon2", name="k10temp", temp1_input=48125),
}
