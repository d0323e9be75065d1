"""The metrics, from a page of them in which every reading is known."""

import msgspec

from appliance.api.metrics import RequestMetrics, gauges
from appliance.serving.tracker import Ended, RequestStats
from appliance.status.views import LoadedView, StatusView
from scripts.reference.markdown import table

_SPACE = {"total": 1, "available": 1}
_STATUS = {
    "board": {"name": "", "soc": "", "kernel": ""},
    "npu": {"kernel_module": None, "driver": "", "load": [0]},
    "cpu": {"load": [0]},
    "clocks": {"npu": {"hertz": 1, "top_hertz": 1, "governor": ""}},
    "memory": _SPACE,
    "swap": _SPACE,
    "disk": _SPACE | {"used": 0},
    "temperatures": {"soc": 1},
    "throttled": False,
    "fan": {"rpm": 1, "percent": 1},
    "version": "",
    "requests": {"running": 0, "waiting": 0},
}
_SUFFIXES = {"counter": "_total", "info": "_info"}


def text() -> str:
    totals = RequestMetrics()
    totals.count(Ended(RequestStats("", ""), None))
    loaded = LoadedView("", "", "", None, 0, 0, 0, False, None, [])
    rows = []
    for metric in (
        *totals.registry.collect(),
        *gauges(msgspec.convert(_STATUS, StatusView), [loaded]),
    ):
        if metric.name.startswith("rockling"):
            name = metric.name + _SUFFIXES.get(metric.type, "")
            labels = ", ".join(f"`{label}`" for label in metric.samples[-1].labels)
            rows.append([f"`{name}`", metric.type, labels, metric.documentation])
    return table(["Name", "Type", "Labels", "Meaning"], rows)
