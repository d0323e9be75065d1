"""Which models depend on which, so that the owner hears of it before and after a change."""

from appliance.models.library import Library
from appliance.models.model import Model
from appliance.models.names import normalise
from appliance.settings.model import MOST_STAND_INS
from appliance.status.views import StandInView


def stand_ins(library: Library, model: Model) -> list[StandInView]:
    found = {name: library.stand_in(model, name) for name in model.settings.residency.failover}
    return [StandInView(name, other.name if other else None) for name, other in found.items()]


def possible_stand_ins(library: Library, model: Model) -> list[str]:
    if not model.task or len(model.settings.residency.failover) == MOST_STAND_INS:
        return []
    taken = {model.name, *(other.name for other in library.stand_ins(model))}
    return [it.name for it in library.listed() if it.name not in taken and it.can_replace(model)]


def dependants(library: Library) -> list[Model]:
    """The few that name others. A listing finds them once, and not for each of its models."""
    return [model for model in library.models.values() if model.settings.residency.failover]


def stands_in_for(library: Library, model: Model, others: list[Model]) -> list[str]:
    return [other.name for other in others if any(it is model for it in library.stand_ins(other))]


def aliases_in_use(model: Model, others: list[Model]) -> dict[str, list[str]]:
    users: dict[str, list[str]] = {}
    for other in others:
        for name in set(map(normalise, other.settings.residency.failover)) & set(model.aliases):
            users.setdefault(name, []).append(other.name)
    return users


def gap(library: Library, model: Model) -> str | None:
    gone = " or ".join(it.name for it in stand_ins(library, model) if not it.model)
    why = "no other model of its kind has that name"
    return f"{model.name} cannot fail over to {gone}: {why}." if gone else None
