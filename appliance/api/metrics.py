"""/metrics, for Prometheus. What is unknown has no sample."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import prometheus_client as prometheus
from litestar import Response, get
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric

from appliance.api.http_request import HttpRequest
from appliance.serving.tracker import Ended
from appliance.status.views import LoadedView, StatusView

_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
# Models come and go while the daemon runs for months. Those beyond this many share one label.
_MOST_MODELS = 64


class RequestMetrics:
    """What the ended requests add up to, for each model."""

    def __init__(self) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self.registry)
        self._models: set[str] = set()
        self._ended = self._counter("requests", "Ended requests.", "outcome")
        self._prompt_tokens = self._counter("prompt_tokens", "Tokens in prompts.")
        self._cached_tokens = self._counter("cached_tokens", "Prompt tokens that the cache had.")
        self._completion_tokens = self._counter("completion_tokens", "Tokens out.")
        self._cache_hits = self._counter("cache_hits", "Requests that reused tokens.")
        self._wait = self._histogram("wait", "work began")
        self._first_token = self._histogram("first_token", "a token came")
        self._duration = self._histogram("request", "the end")

    def count(self, ended: Ended) -> None:
        stats, usage = ended.stats, ended.stats.usage
        if len(self._models) < _MOST_MODELS:  # A name from the library, never a caller's own.
            self._models.add(stats.model or "")
        model = stats.model if stats.model in self._models else ""
        self._ended.labels(model, ended.error.code if ended.error else "ok").inc()
        self._prompt_tokens.labels(model).inc(usage.prompt_tokens)
        self._cached_tokens.labels(model).inc(usage.cached_tokens)
        self._completion_tokens.labels(model).inc(usage.completion_tokens)
        self._cache_hits.labels(model).inc(usage.cached_tokens > 0)
        for histogram, seconds in (
            (self._wait.labels(model), stats.started),
            (self._first_token.labels(model), stats.first_token),
            (self._duration.labels(model), stats.age),
        ):
            if seconds is not None:
                histogram.observe(seconds)

    def _counter(self, name: str, meaning: str, *labels: str) -> prometheus.Counter:
        name, labels = f"rockling_{name}", ("model", *labels)
        return prometheus.Counter(name, meaning, labels, registry=self.registry)

    def _histogram(self, name: str, until: str) -> prometheus.Histogram:
        name, meaning = f"rockling_{name}_seconds", f"Time from a request's arrival until {until}."
        return prometheus.Histogram(
            name, meaning, ["model"], registry=self.registry, buckets=_BUCKETS
        )


@dataclass
class _Page:
    metrics: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


@get("/metrics")
async def metrics(request: HttpRequest) -> Response[bytes]:
    status, totals = request.services.status, request.app.state.metrics.registry
    readings = gauges(await status.board(), status.loaded())
    page = prometheus.generate_latest(_Page([*totals.collect(), *readings]))
    return Response(page, media_type="text/plain; version=0.0.4")


def gauges(status: StatusView, loaded: list[LoadedView]) -> Iterator[Metric]:
    requests, npu, fan = status.requests, status.npu, status.fan
    yield _gauge("requests_running", "Requests that a model is working on.", requests.running)
    yield _gauge(
        "requests_waiting", "Requests that wait for their turn or model.", requests.waiting
    )
    facts = {"version": status.version, "soc": status.board.soc or ""}
    yield InfoMetricFamily("rockling", "What runs here.", facts | {"npu_driver": npu.driver or ""})
    for part, load in (("cpu", status.cpu.load), ("npu", npu.load)):
        shares = {str(core): percent / 100 for core, percent in enumerate(load or ())}
        meaning = f"How busy each {part.upper()} core is."
        yield _labelled(f"{part}_load_ratio", meaning, "core", shares)
    rates = {name: clock.hertz for name, clock in status.clocks.items()}
    yield _labelled("clock_hertz", "Clock rates.", "clock", rates)
    for name, space in (("memory", status.memory), ("swap", status.swap), ("disk", status.disk)):
        if space:
            yield _gauge(f"{name}_total_bytes", f"Size of the {name}.", space.total)
            yield _gauge(f"{name}_available_bytes", f"Room in the {name}.", space.available)
    if status.disk:
        yield _gauge("disk_used_bytes", "What the files on the disk take.", status.disk.used)
    yield _labelled("temperature_celsius", "Temperatures.", "zone", status.temperatures)
    yield _gauge("throttled", "1 while heat holds a clock down.", status.throttled)
    if fan:
        yield _gauge("fan_rpm", "The fan's speed.", fan.rpm)
        duty = None if fan.percent is None else fan.percent / 100
        yield _gauge("fan_ratio", "How hard the fan is driven.", duty)
    memory: dict[str, float] = defaultdict(float)
    for model in loaded:  # So that they add up to what is set aside.
        memory[model.name] += model.memory / (1 + len(model.shared_with))
    yield _labelled("model_memory_bytes", "Memory set aside for a loaded model.", "model", memory)


def _gauge(name: str, meaning: str, value: float | None) -> Metric:
    return GaugeMetricFamily(f"rockling_{name}", meaning, value)


def _labelled(name: str, meaning: str, label: str, values: Mapping[str, float | None]) -> Metric:
    family = GaugeMetricFamily(f"rockling_{name}", meaning, labels=[label])
    for key, value in values.items():
        if value is not None:
            family.add_metric([key], value)
    return family
