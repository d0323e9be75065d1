"""Which of the installed models a name means, for every route alike, and which are active."""

from contextlib import suppress

from appliance.core.errors import BadModelError, ModelNotFoundError, RocklingError
from appliance.engines.model_info import Kind
from appliance.models.model import Model, ModelFile
from appliance.models.names import DEFAULT, normalise
from appliance.models.sources.address import parse_source

_MOST_NAMES_IN_AN_ERROR = 30


class Resolver:
    """Reads only memory, so it answers at once whatever the disk is doing."""

    def __init__(self) -> None:
        self.models: dict[str, Model] = {}

    @property
    def active(self) -> Model | None:
        return self.active_as("chat")

    def active_as(self, role: Kind) -> Model | None:
        """The owner's choice, or else the first of that kind."""
        return next((m for m in self.in_line(role) if m.chosen or not m.problem), None)

    def all_active(self) -> set[str]:
        roles = {model.role for model in self.models.values()}
        return {model.name for model in map(self.active_as, roles) if model}

    def in_line(self, role: Kind) -> list[Model]:
        """The models that could be the active one, in their order."""
        alike = (model for model in self.models.values() if model.role == role)
        line = (model for model in alike if model.chosen or model.main_file.info.kind == role)
        return sorted(line, key=lambda model: (not model.chosen, model.added))

    def listed(self) -> list[Model]:
        """The active model comes first, because apps preselect the first."""
        active = self.active
        return sorted(self.models.values(), key=lambda model: model is not active)

    def usable_names(self) -> list[tuple[str, Model]]:
        """Every name that an app can ask for."""
        return [
            (name, model)
            for model in self.listed()
            if not model.problem
            for name in (model.name, *model.aliases, *(f"{model.name}+{a}" for a in model.adapters))
        ]

    def find(self, name: str) -> Model | None:
        """By name, by alias, as `default`, or by the source that it was pulled from."""
        key = normalise(name)
        if key == DEFAULT:
            return self.active
        if key in self.models:
            return self.models[key]
        if aliased := self.holder_of(key):
            return aliased
        with suppress(RocklingError):
            return next((model for model, _ in self.pulled_from(parse_source(name).key)), None)
        return None

    def holder_of(self, alias: str) -> Model | None:
        name = normalise(alias)
        return next((model for model in self.models.values() if name in model.aliases), None)

    def resolve(self, name: str) -> Model:
        if model := self.find(name):
            return model
        if normalise(name) == DEFAULT and (line := self.in_line("chat")):
            raise BadModelError(f"`default` is {line[0].name}. {line[0].problem}", param="model")
        if not self.models:
            remedy = "None is installed: `rockling catalogue` suggests one for `rockling pull`."
        else:
            names = [model.name for model in self.listed()]
            more = ", ..." if len(names) > _MOST_NAMES_IN_AN_ERROR else ""
            remedy = f"Installed: {', '.join(names[:_MOST_NAMES_IN_AN_ERROR])}{more}."
            if normalise(name) == DEFAULT:
                remedy += " Make one the default with: rockling use NAME"
        raise ModelNotFoundError(f"There is no model {name[:128]!r}. {remedy}", param="model")

    def stand_in(self, model: Model, name: str) -> Model | None:
        """What `name` means in the `failover` of `model`, if that can answer for it."""
        other = self.find(name)
        return other if other and other.name != model.name and other.can_replace(model) else None

    def stand_ins(self, model: Model) -> list[Model]:
        found = (self.stand_in(model, name) for name in model.settings.residency.failover)
        return list(filter(None, found))

    def pulled_from(self, source: str) -> list[tuple[Model, ModelFile]]:
        files = ((model, file) for model in self.models.values() for file in model.files)
        return [(model, file) for model, file in files if file.source == source]
