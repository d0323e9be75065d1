"""Readings and totals in Prometheus's terms. What is unknown has no sample."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from appliance import __version__
from appliance.board.readings import Readings
from appliance.services import Services
from appliance.serving.totals import SECONDS, Timings, Totals


class _Snapshot(Collector):
    def __init__(self, services: Services, readings: Readings) -> None:
        self._services = services
        self._readings = readings

    def collect(self) -> Iterator[Metric]:
        yield from _requests(self._services.activity.totals)
        yield from _work(self._services)
        yield from _board(self._readings)


def page(services: Services, readings: Readings) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Snapshot(services, readings))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


def _requests(totals: Mapping[str, Totals]) -> Iterator[Metric]:
    ended = CounterMetricFamily("rockling_requests", "Ended requests.", labels=["model", "outcome"])
    for model, total in totals.items():
        for outcome, count in total.outcomes.items():
            ended.add_metric([model, outcome], count)
    yield ended

    for name, meaning, counts in (
        ("prompt_tokens", "Tokens in prompts.", [t.usage.prompt_tokens for t in totals.values()]),
        ("cached_tokens", "Of those, reused.", [t.usage.cached_tokens for t in totals.values()]),
        ("completion_tokens", "Tokens out.", [t.usage.completion_tokens for t in totals.values()]),
        ("cache_hits", "Requests that reused tokens.", [t.cache_hits for t in totals.values()]),
    ):
        counter = CounterMetricFamily(f"rockling_{name}", meaning, labels=["model"])
        for model, count in zip(totals, counts, strict=True):
            counter.add_metric([model], count)
        yield counter

    yield _histogram("wait", "work began", {model: t.wait for model, t in totals.items()})
    yield _histogram("first_token", "a token came", {m: t.first_token for m, t in totals.items()})
    yield _histogram("request", "the end", {model: t.duration for model, t in totals.items()})


def _work(services: Services) -> Iterator[Metric]:
    running, waiting = services.activity.running_and_waiting()
    yield _gauge("requests_running", "Requests that a model is working on.", running)
    yield _gauge("requests_waiting", "Requests that wait for their turn or model.", waiting)
    residents = services.residency.pool.scheduler.residents
    memory = {model: resident.plan.memory for model, resident in residents.items()}
    yield _gauges("model_memory_bytes", "Memory set aside for a loaded model.", "model", memory)


def _board(readings: Readings) -> Iterator[Metric]:
    board, npu, fan = readings.board, readings.npu, readings.fan
    facts = {"version": __version__, "soc": board.soc or "", "npu_driver": npu.driver or ""}
    yield InfoMetricFamily("rockling", "What runs here.", facts)
    for part, load in (("cpu", readings.cpu.load), ("npu", npu.load)):
        shares = {str(core): percent / 100 for core, percent in enumerate(load or ())}
        yield _gauges(
            f"{part}_load_ratio", f"How busy each {part.upper()} core is.", "core", shares
        )
    rates = {name: clock.hertz for name, clock in readings.clocks.items()}
    yield _gauges("clock_hertz", "Clock rates.", "clock", rates)
    for name, space in (
        ("memory", readings.memory),
        ("swap", readings.swap),
        ("disk", readings.disk),
    ):
        if space:
            yield _gauge(f"{name}_total_bytes", f"Size of the {name}.", space.total)
            yield _gauge(f"{name}_available_bytes", f"Room in the {name}.", space.available)
    yield _gauges("temperature_celsius", "Temperatures.", "zone", readings.temperatures)
    yield _gauge("throttled", "1 while heat holds a clock down.", readings.throttled)
    if fan:
        yield _gauge("fan_rpm", "The fan's speed.", fan.rpm)
        duty = None if fan.percent is None else fan.percent / 100
        yield _gauge("fan_ratio", "How hard the fan is driven.", duty)


def _gauge(name: str, meaning: str, value: float | None) -> Metric:
    return GaugeMetricFamily(f"rockling_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float | None]) -> Metric:
    family = GaugeMetricFamily(f"rockling_{name}", meaning, labels=[label])
    for key, value in values.items():
        if value is not None:
            family.add_metric([key], value)
    return family


def _histogram(name: str, until: str, timings: Mapping[str, Timings]) -> Metric:
    meaning = f"Time from a request's arrival until {until}."
    family = HistogramMetricFamily(f"rockling_{name}_seconds", meaning, labels=["model"])
    bounds = [*(str(float(bound)) for bound in SECONDS), "+Inf"]
    for model, timing in timings.items():
        buckets = list(zip(bounds, accumulate(timing.counts), strict=True))
        family.add_metric([model], buckets, timing.seconds)
    return family
