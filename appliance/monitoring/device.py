"""Rockling as a device in Home Assistant: what it declares, and the readings that it sends."""

from statistics import fmean
from typing import NamedTuple

from appliance import __version__
from appliance.board.findings import LEVELS, Finding
from appliance.status.views import LoadedView, StatusView

STATE_SECONDS = 10

_COUNT = {"state_class": "measurement"}
_PERCENT = _COUNT | {"unit_of_measurement": "%"}
_CELSIUS = _COUNT | {"unit_of_measurement": "°C", "device_class": "temperature"}
# By their fields in the state.
_SENSORS: dict[str, dict[str, object]] = {
    "npu_load": {"name": "NPU load", "icon": "mdi:chip", **_PERCENT},
    "cpu_load": {"name": "CPU load", "icon": "mdi:cpu-64-bit", **_PERCENT},
    "memory_used": {"name": "Memory used", "icon": "mdi:memory", **_PERCENT},
    "temperature": {"name": "Temperature", "suggested_display_precision": 0, **_CELSIUS},
    "running": {"name": "Running requests", "icon": "mdi:play", **_COUNT},
    "waiting": {"name": "Waiting requests", "icon": "mdi:tray-full", **_COUNT},
    "loaded": {"name": "Loaded models", "icon": "mdi:cube-outline", **_COUNT},
    "health": {
        "name": "Health",
        "icon": "mdi:stethoscope",
        "device_class": "enum",
        "options": LEVELS,
    },
}
_ATTRIBUTES = {"loaded": "models", "health": "findings"}


class Device(NamedTuple):
    id: str
    name: str
    # The board's.
    model: str | None

    @property
    def state_topic(self) -> str:
        return f"rockling/{self.id}/state"

    @property
    def availability_topic(self) -> str:
        return f"rockling/{self.id}/availability"

    def discovery(self) -> dict[str, object]:
        facts = {"identifiers": [self.id], "name": self.name, "sw_version": __version__}
        return {
            "device": facts | ({"model": self.model} if self.model else {}),
            "origin": {"name": "Rockling", "sw_version": __version__},
            "state_topic": self.state_topic,
            "availability_topic": self.availability_topic,
            "components": {field: self._sensor(field) for field in _SENSORS},
        }

    def _sensor(self, field: str) -> dict[str, object]:
        sensor = _SENSORS[field] | {
            "platform": "sensor",
            "unique_id": f"{self.id}_{field}",
            "value_template": f"{{{{ value_json.{field} }}}}",
            # A broker that lost power together with the board sends no will.
            "expire_after": 12 * STATE_SECONDS,
        }
        if name := _ATTRIBUTES.get(field):
            sensor["json_attributes_topic"] = self.state_topic
            sensor["json_attributes_template"] = (
                f"{{{{ {{'{name}': value_json.{name}}} | to_json }}}}"
            )
        return sensor


def state(
    status: StatusView, loaded: list[LoadedView], findings: list[Finding]
) -> dict[str, object]:
    """None is unknown. Figures are whole, since Home Assistant stores each change."""
    memory, heat = status.memory, status.temperatures.values()
    models = sorted({model.name for model in loaded if model.state == "ready"})
    return {
        "npu_load": round(fmean(status.npu.load)) if status.npu.load else None,
        "cpu_load": round(fmean(status.cpu.load)) if status.cpu.load else None,
        "memory_used": round(100 * (1 - memory.available / memory.total)),
        "temperature": round(max(heat)) if heat else None,
        "running": status.requests.running,
        "waiting": status.requests.waiting,
        "loaded": len(models),
        "models": models,
        "health": max((it.level for it in findings), key=LEVELS.index, default=None),
        "findings": [it.message for it in findings if it.level != "ok"],
    }
