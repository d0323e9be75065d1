"""Temperatures, throttling and the fan."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from appliance.board.sysroot import matching, number, read

_USUAL_LIMIT = 85.0
# Degrees below its limit at which a zone counts as hot.
HOT_MARGIN = 5
_COOLERS = "sys/class/thermal/cooling_device*"
_SLOWS_A_CLOCK = re.compile(r"cpufreq|devfreq|^Processor$")


class Zone(NamedTuple):
    name: str
    celsius: float
    # The temperature that the kernel holds it to, by lowering clocks.
    limit: float

    @property
    def headroom(self) -> float:
        return self.limit - self.celsius


class Fan(Struct):
    rpm: int | None
    percent: int | None


def zones() -> list[Zone]:
    """The thermal zones, or on a PC that has none, the sensor chips."""
    seen: Counter[str] = Counter()
    named = []
    for zone in list(_thermal_zones()) or _sensor_chips():
        seen[zone.name] += 1
        suffix = f"-{seen[zone.name]}" if seen[zone.name] > 1 else ""
        named.append(zone._replace(name=zone.name + suffix))
    return named


def throttled() -> bool | None:
    """Whether heat is holding a clock down."""
    states = [
        state
        for cooler in matching(_COOLERS)
        if _SLOWS_A_CLOCK.search(read(f"{cooler}/type") or "")
        and (state := number(f"{cooler}/cur_state")) is not None
    ]
    return any(state > 0 for state in states) if states else None


def fan() -> Fan | None:
    speeds = (number(path) for path in matching("sys/class/hwmon/*/fan*_input"))
    rpm = max((speed for speed in speeds if speed is not None), default=None)
    percent = next(_fan_settings(), None)
    return None if rpm is None and percent is None else Fan(rpm, percent)


def _thermal_zones() -> Iterator[Zone]:
    for folder in matching("sys/class/thermal/thermal_zone*"):
        if (celsius := _celsius(f"{folder}/temp")) is not None:
            trips = [
                _celsius(kind.removesuffix("type") + "temp") or 0
                for kind in matching(f"{folder}/trip_point_*_type")
                if read(kind) == "passive"
            ]
            # A lower passive trip only wakes the kernel's controller; the highest is its target.
            limit = max((trip for trip in trips if trip > 0), default=_USUAL_LIMIT)
            yield Zone(read(f"{folder}/type") or "zone", celsius, limit)


def _sensor_chips() -> Iterator[Zone]:
    for chip in matching("sys/class/hwmon/*"):
        if (celsius := _celsius(f"{chip}/temp1_input")) is not None:
            yield Zone(read(f"{chip}/name") or "sensor", celsius, _USUAL_LIMIT)


def _celsius(path: str) -> float | None:
    """A sensor or trip that is switched off reads as absolute zero, or as the largest integer."""
    milli = number(path)
    return round(milli / 1000, 1) if milli is not None and -60_000 < milli < 200_000 else None


def _fan_settings() -> Iterator[int]:
    for chip in matching("sys/class/hwmon/*"):
        if "fan" in (read(f"{chip}/name") or "") and (duty := number(f"{chip}/pwm1")) is not None:
            yield round(100 * duty / 255)
    for cooler in matching(_COOLERS):
        if "fan" in (read(f"{cooler}/type") or "").lower():
            state, states = number(f"{cooler}/cur_state"), number(f"{cooler}/max_state")
            if state is not None and states:
                yield round(100 * state / states)
