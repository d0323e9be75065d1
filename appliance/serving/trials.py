"""Trials of models on the built-in house: one at a time, and each model's last is remembered."""

import asyncio
import logging
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from appliance.core.errors import (
    ConflictError,
    ContextLengthError,
    Failure,
    ModelNotFoundError,
    NotFoundError,
    RequestCancelledError,
    RocklingError,
    UnsupportedError,
)
from appliance.engines.tasks import GENERATE
from appliance.home_assistant.trial.advice import advise
from appliance.home_assistant.trial.cottage import cottage
from appliance.home_assistant.trial.results import Form, TrialView
from appliance.models.library import Library
from appliance.models.model import Model
from appliance.serving.admission import check_task
from appliance.serving.inference import Inference
from appliance.serving.tracker import RequestTracker
from appliance.serving.trial_form import FormTrial

log = logging.getLogger(__name__)


class _Trial(NamedTuple):
    # As it was at the start.
    model: Model
    view: TrialView
    task: asyncio.Task[None]


@dataclass(eq=False)
class Trials:
    _library: Library
    _inference: Inference
    _tracker: RequestTracker
    _last: dict[str, _Trial] = field(default_factory=dict)

    async def start(self, name: str) -> TrialView:
        steps = len((await asyncio.to_thread(cottage)).sentences) + 1
        model = self._library.resolve(name)
        _check_chats(model)
        if other := next((it.model for it in self._last.values() if not it.task.done()), None):
            raise ConflictError(
                f"{other.name} is being tried, and two trials would spoil each other's times. "
                f"Wait for it, or stop it: `rockling try {other.name} --stop`"
            )
        # A remote model's server writes the prompt, from the tools as Home Assistant sends them.
        forms: list[Form] = ["full"] if model.remote else ["short", "full"]
        view = TrialView(model.name, "running", time.time(), forms[0], 0, steps * len(forms))
        task = asyncio.create_task(self._run(model, view, forms))
        self._last[model.name] = _Trial(model, view, task)
        return view

    def listed(self) -> list[TrialView]:
        return [self._advised(it) for it in self._last.values() if self._is_installed(it.model)]

    def show(self, name: str) -> TrialView:
        return self._advised(self._find(name))

    async def stop(self, name: str) -> None:
        await _stop(self._find(name))

    async def close(self) -> None:
        for trial in list(self._last.values()):
            await _stop(trial)

    async def _run(self, model: Model, view: TrialView, forms: list[Form]) -> None:
        try:
            await self._score(model, view, forms)
            view.state = "done"
        except RequestCancelledError:  # The owner has stopped one of its requests.
            view.state = "stopped"
        except RocklingError as error:
            gone = ModelNotFoundError(f"{model.name} was deleted or replaced during its trial.")
            view.state = "failed"
            view.error = Failure.of(error if self._is_installed(model) else gone)
        except Exception:
            log.exception("The trial of %s met a bug", model.name)
            view.state = "failed"
            view.error = Failure.of(RocklingError("The trial met a bug. The log has the details."))

    async def _score(self, model: Model, view: TrialView, forms: list[Form]) -> None:
        def step() -> None:
            if not self._is_installed(model):
                raise ModelNotFoundError(model.name)
            view.completed += 1

        for view.form in forms:
            trial = FormTrial(model, view.form, self._inference, self._tracker)
            view.scores.append(await trial.score(step))
            view.completed = view.total * len(view.scores) // len(forms)
        if all(score.problem for score in view.scores):
            problem, view.scores = view.scores[0].problem, []
            raise ContextLengthError(f"{model.name} cannot be tried. {problem}")

    def _find(self, name: str) -> _Trial:
        """A deleted model's trial is still found, so that whoever follows it learns its end."""
        if name in self._last and name not in self._library.models:
            return self._last[name]
        model = self._library.resolve(name)
        trial = self._last.get(model.name)
        if trial and (trial.view.state != "done" or self._is_installed(trial.model)):
            return trial
        raise NotFoundError(
            f"{model.name} has not been tried since Rockling started: `rockling try {model.name}`"
        )

    def _advised(self, trial: _Trial) -> TrialView:
        """The advice follows the model's setting, which the owner may have changed since."""
        if trial.view.state != "done":
            return trial.view
        model = self._library.models.get(trial.model.name, trial.model)
        present: Form = "full" if model.settings.replying.short_tools == "off" else "short"
        advice = advise(trial.view.scores, None if model.remote else present)
        return replace(trial.view, advice=advice)

    def _is_installed(self, model: Model) -> bool:
        """Not if its name has since been given to other files."""
        now = self._library.models.get(model.name)
        return now is not None and _stamps(model) <= _stamps(now)


def _stamps(model: Model) -> set[str]:
    return {file.stamp for file in model.files}


def _check_chats(model: Model) -> None:
    check_task(model, GENERATE, model.name)
    if model.main_file.info.kind != "chat" and not model.settings.replying.template:
        raise UnsupportedError(
            f"{model.name!r} is not a model for chat. It only continues text. Choose one that is; "
            "`rockling catalogue` lists some.",
            param="model",
        )


async def _stop(trial: _Trial) -> None:
    if trial.task.cancel():
        trial.view.state = "stopped"
        await asyncio.wait([trial.task])
