"""Trying a model, and then those that its `failover` setting lists."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from appliance.core.errors import BadModelError, BusyError, RocklingError
from appliance.core.events import Usage
from appliance.models.library import Library
from appliance.models.model import Model
from appliance.models.names import parse_reference
from appliance.serving.admission import usable_model
from appliance.serving.outages import Outages
from appliance.serving.tracker import RequestStats

Result = TypeVar("Result")


async def first_answer(
    library: Library,
    outages: Outages,
    name: str,
    stats: RequestStats,
    attempt: Callable[[Model], Awaitable[Result]],
) -> Result:
    """`attempt` returns before the caller has heard a word, so a reply is one model's alone."""
    wanted = library.resolve(parse_reference(name).model)
    listed = map(library.find, wanted.settings.residency.failover)
    others = [other for other in listed if other and other.can_replace(wanted)]
    places = list(dict.fromkeys(model.name for model in (wanted, *others)))
    failures: dict[str, RocklingError] = {p: error for p in places if (error := outages.of(p))}
    refusal: RocklingError | None = None
    # One that is known to be out of reach is waited for only if all are.
    for place in [place for place in places if place not in failures] or places:
        if place != wanted.name:
            stats.notices["failover"] = place
        try:
            return await attempt(usable_model(library, place, stats))
        except RocklingError as error:
            stats.notices.pop("failover", None)
            if len(places) == 1:
                raise
            failures[place] = error
            if error.status < 500 and not isinstance(error, BusyError | BadModelError):
                if place == wanted.name:
                    raise _summary(error, failures) from None  # The request itself is at fault.
                refusal = refusal or error  # The next may have a longer context, or see images.
        stats.notices.clear()
        stats.usage, stats.started, stats.first_token = Usage(), None, None
    raise _summary(refusal or failures[wanted.name], failures)


def _summary(like: RocklingError, failures: dict[str, RocklingError]) -> RocklingError:
    if len(failures) == 1:
        return like
    message = " ".join(f"[{place}] {error.message}" for place, error in failures.items())
    return type(like)(message, param=like.param, retry_after=like.retry_after)
