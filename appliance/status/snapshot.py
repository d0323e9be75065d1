"""The appliance's state of the moment, in the views that routes, pages and metrics show."""

import asyncio
import math
from dataclasses import dataclass

from msgspec.structs import asdict

from appliance import __version__
from appliance.board.findings import Finding
from appliance.board.readings import Sensors
from appliance.core.home import Home
from appliance.engines.prompt_cache.folder import entries_in
from appliance.engines.registry import spec_of
from appliance.engines.tasks import AUDIO_TASKS
from appliance.models import disk
from appliance.models.library import Library
from appliance.models.model import Model
from appliance.serving.prompt_cache import CacheManager
from appliance.serving.speeds import Speeds
from appliance.serving.tracker import RequestStats, RequestTracker
from appliance.settings.declarations import with_defaults
from appliance.settings.model import GROUPS
from appliance.status import failover, views
from appliance.status.doctor import examine
from appliance.status.npu_watch import NpuWatch
from appliance.status.request_views import RequestView
from appliance.store.config import Configuration
from appliance.workers.manager import WorkerManager
from appliance.workers.plans import applicable_settings, notes

_UNCHECKED = (
    "Rockling does not know whether its server answers at present. A request finds out, and so "
    "does loading or pinning it, which asks for one token."
)


@dataclass(frozen=True)
class Status:
    _home: Home
    _config: Configuration
    _library: Library
    _workers: WorkerManager
    _tracker: RequestTracker
    _cache: CacheManager
    _speeds: Speeds
    _sensors: Sensors
    _npu: NpuWatch

    async def board(self) -> views.StatusView:
        readings = await asyncio.to_thread(self._sensors.read)
        requests = views.RequestCounts(*self._tracker.running_and_waiting())
        return views.StatusView(**asdict(readings), version=__version__, requests=requests)

    async def findings(self) -> list[Finding]:
        findings = await disk.run(examine, self._home, self._config.current, self._npu.is_shared())
        active = self._library.all_active()
        for model in self._library.listed():
            is_relied_on = model.name in active or model.settings.residency.pinned
            if is_relied_on and self._workers.problem(model) and not self._workers.stand_in(model):
                # Without the reason, which may quote a prompt, since an alert leaves the house.
                message = f"{model.name} cannot answer, and no other model does in its place."
                remedy = f"For the reason: rockling show {model.name}"
                findings.append(Finding("model", "warning", message, remedy, model.name))
            if reason := self._workers.fallback(model):
                message = f"{model.name} does not run on its best engine. {reason}"
                remedy = (
                    "Rockling tries that engine again once the cause may have gone. To stay on "
                    f"this one: rockling set {model.name} engine={self.model(model.name).engine}"
                )
                findings.append(Finding("engine", "warning", message, remedy, model.name))
            if gap := failover.gap(self._library, model):
                remedy = f"Install that again, or change the fail-over of {model.name}."
                findings.append(Finding("failover", "warning", gap, remedy, model.name))
        return findings

    def models(self) -> list[views.ModelSummary]:
        active, dependants = self._library.all_active(), failover.dependants(self._library)
        return [self._summary(it, it.name in active, dependants) for it in self._library.listed()]

    def model(self, name: str) -> views.ModelDetails:
        model = self._library.resolve(name)
        is_active = model.name in self._library.all_active()
        summary = self._summary(model, is_active, failover.dependants(self._library))
        plans = self._workers.plans(model)
        file, applicable = plans[0].file if plans else model.main_file, applicable_settings(model)
        settings = with_defaults(GROUPS, model.changed_settings)
        return views.ModelDetails(
            **asdict(summary),
            context=model.context(file) if model.role == "chat" else None,
            context_limit=file.info.context_limit,
            memory=plans[0].memory if plans else None,
            files=[
                views.FileView(
                    path=str(file.path),
                    format=file.info.format,
                    size=file.size,
                    source=file.source,
                    problem=file.problem,
                    companions=[companion.name for companion in file.companions],
                    sha256=file.info.digests.get(file.path.name),
                    pull_again=file.pull_again,
                )
                for file in model.files
                if not file.remote
            ],
            adapters=[
                views.AdapterView(
                    it, file.scale, file.size, file.problem, it == model.default_adapter
                )
                for it, file in model.adapters.items()
            ],
            settings=settings,
            changed_settings=sorted(model.changed_settings),
            applicable_settings=[name for name in settings if name in applicable],
            notes=[
                *filter(None, [summary.fallback, failover.gap(self._library, model)]),
                *notes(model),
                *([_UNCHECKED] if summary.shown_state == "unchecked" else []),
            ],
            stand_ins=failover.stand_ins(self._library, model),
            possible_stand_ins=failover.possible_stand_ins(self._library, model),
        )

    def loaded(self) -> list[views.LoadedView]:
        return [
            views.LoadedView(
                name=it.name,
                engine=it.plan.engine,
                state=it.state,
                pid=it.pid,
                memory=it.plan.memory,
                context=None if it.plan.file.task in AUDIO_TASKS else it.plan.load.options.context,
                requests=it.requests,
                pinned=it.pinned,
                unloads_in=None if it.seconds_left == math.inf else max(0, it.seconds_left),
                shared_with=it.shared_with,
            )
            for it in self._workers.loaded()
        ]

    def requests(self) -> list[RequestView]:
        return [self._request(stats) for stats in self._tracker.active.values()]

    async def cache(self) -> views.CacheView:
        return await asyncio.to_thread(self._read_cache, self._library.listed())

    def _summary(
        self, model: Model, is_active: bool, dependants: list[Model]
    ) -> views.ModelSummary:
        info, remote, problem = model.main_file.info, model.remote, self._workers.problem(model)
        loaded = self._workers.loaded(model.name)
        loaded.sort(key=lambda it: (it.use.auxiliary, it.state != "ready"))
        plans = [it.plan for it in loaded] or self._workers.plans(model)
        stand_in = self._workers.stand_in(model) if problem else None
        return views.ModelSummary(
            name=model.name,
            aliases=model.aliases,
            active=is_active,
            kind=info.kind,
            task=model.task.name if model.task else None,
            architecture=info.architecture,
            parameters=info.parameters,
            quant=info.quant,
            size=sum(file.size for file in model.files),
            engine=plans[0].engine if plans else None,
            state=self._state(model, problem, {it.state for it in loaded}),
            problem=problem,
            fallback=self._workers.fallback(model),
            added=model.added,
            speeds=[views.SpeedView(*speed) for speed in self._speeds.of(model)],
            remote=views.RemoteView(remote.url, remote.model, bool(remote.key)) if remote else None,
            pinned=model.settings.residency.pinned,
            answered_by=stand_in.name if stand_in else None,
            stands_in_for=failover.stands_in_for(self._library, model, dependants),
            failover_aliases=failover.aliases_in_use(model, dependants),
            pull_again=model.main_file.pull_again,
        )

    def _state(self, model: Model, problem: str | None, of_workers: set[str]) -> str:
        if problem:
            return "missing" if model.main_file.missing else "failing"
        if self._workers.is_on_trial(model):
            return "loading"
        if "ready" in of_workers:
            return "loaded"
        return next((it for it in ("loading", "stopping") if it in of_workers), "ready")

    def _request(self, stats: RequestStats) -> RequestView:
        progress, seconds_left = self._reading(stats)
        return RequestView(
            id=stats.id,
            app=stats.app,
            model=stats.model,
            engine=stats.engine,
            priority=stats.priority,
            state="writing" if stats.first_token else "reading" if stats.started else "waiting",
            seconds=stats.age,
            prompt_tokens=stats.usage.prompt_tokens,
            completion_tokens=stats.usage.completion_tokens,
            address=stats.address,
            has_key=stats.key is not None,
            progress=progress,
            seconds_left=seconds_left,
        )

    def _reading(self, stats: RequestStats) -> tuple[float | None, float | None]:
        """The share of its prompt that has been read, and the seconds that the rest may take."""
        total, model = stats.usage.prompt_tokens, self._library.models.get(stats.model or "")
        unread: float | None = stats.count_unread()
        if stats.first_token or not (stats.started and stats.engine and model and total and unread):
            return None, None
        speed = next((it for on, it, _ in self._speeds.of(model) if on == stats.engine), None)
        if not spec_of(stats.engine).tells_progress:
            unread -= (speed or 0) * (stats.age - stats.started)
            if not speed or unread <= 0:
                return None, None  # There is no guess, or it has proved wrong.
        return max(0, 1 - unread / total), unread / speed if speed else None

    def _read_cache(self, models: list[Model]) -> views.CacheView:
        folder, limits, shares = self._cache.folder, self._cache.limits, []
        for model in models:
            places = (folder.place_of(file.path) for file in model.files)
            if entries := [entry for place in places for entry in entries_in(place).values()]:
                tokens, size = sum(len(it.prefix) for it in entries), sum(it.size for it in entries)
                shares.append(views.ModelCacheView(model.name, len(entries), tokens, size))
        return views.CacheView(
            enabled=limits.enabled,
            folder=limits.folder,
            size=sum(share.size for share in shares),
            quota=limits.quota,
            written_today=folder.written_today(),
            daily_budget=limits.daily,
            models=shares,
        )
