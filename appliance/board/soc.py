"""Which chip this is, and which of its cores are worth computing on."""

from appliance.board.sysroot import read

_SOCS = ("rk3588", "rk3576", "rk3568", "rk3566", "rk3562", "rv1126b")
_RKLLM_SOCS = ("rk3588", "rk3576", "rk3562", "rv1126b")
# Little cores score about half; the big clusters of one chip differ by a few percent.
_BIG_CORE_SHARE = 0.8


def soc() -> str | None:
    entries = (read("proc/device-tree/compatible") or "").split("\0")
    return next((s for s in _SOCS if any(e.startswith(f"rockchip,{s}") for e in entries)), None)


def board_name() -> str | None:
    name = read("proc/device-tree/model") or read("sys/class/dmi/id/product_name") or ""
    return name.strip("\0") or None


def runs_rkllm(chip: str | None) -> bool:
    return chip in _RKLLM_SOCS


def big_cores(cpus: set[int]) -> list[int]:
    """The fastest of `cpus`: a step waits for its slowest thread, so little cores only hinder."""
    for measure in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"):
        readings = {cpu: read(f"sys/devices/system/cpu/cpu{cpu}/{measure}") for cpu in cpus}
        scores = {cpu: int(text) for cpu, text in readings.items() if text and text.isdigit()}
        if len(scores) == len(cpus):
            floor = max(scores.values()) * _BIG_CORE_SHARE
            return sorted(cpu for cpu, score in scores.items() if score >= floor)
    return sorted(cpus)


def physical_count(cpus: list[int]) -> int:
    """How many cores `cpus` are, counting hyper-threads once."""
    siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return len({read(siblings.format(cpu)) or cpu for cpu in cpus})
