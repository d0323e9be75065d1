"""Commands for the installed and the loaded models."""

import click

from appliance.cli import rockling
from appliance.cli.client import Client, segment
from appliance.cli.output import (
    json_option,
    print_json,
    print_table,
    say,
    say_trouble,
    setting_text,
)
from appliance.core.units import format_duration, format_size
from appliance.engines.tasks import role_of
from appliance.models.names import normalise
from appliance.status.views import LoadedView, ModelDetails, ModelSummary, NamedModel


@rockling.command("list")
@json_option
def list_models(as_json: bool) -> None:
    """List the installed models."""
    models = Client().admin("GET", "/models", list[ModelSummary])
    if as_json:
        print_json(models)
        return
    if not models:
        say("No models yet. `rockling catalogue` suggests one to pull.")
        return
    print_table(
        ["name", "kind", "quant", "size", "engine", "state", "also called"],
        (
            [m.name, m.kind, m.quant, _size(m), m.engine, m.shown_state, _other_names(m)]
            for m in models
        ),
    )
    for model in models:
        if trouble := model.trouble or model.fallback:
            say(f"\n{model.name}: {trouble}")
    if pinned := [model.name for model in models if model.pinned]:
        say(f"\nPinned: {', '.join(pinned)}")


def _size(model: ModelSummary) -> str | None:
    return None if model.remote else format_size(model.size)


def _other_names(model: ModelSummary) -> str:
    return ", ".join(["default", *model.aliases] if model.active else model.aliases)


@rockling.command()
@click.argument("name")
@json_option
def show(name: str, as_json: bool) -> None:
    """Show a model's details and settings."""
    model = Client().admin("GET", f"/models/{segment(name)}", ModelDetails)
    if as_json:
        print_json(model)
        return
    limit = f" of {model.context_limit}" if model.context_limit else ""
    facts = [
        ("name", model.name),
        ("also called", _other_names(model)),
        ("state", model.shown_state),
        ("problem", model.trouble),
        ("kind", model.kind),
        ("architecture", model.architecture),
        ("parameters", model.parameters and f"{model.parameters / 1e6:,.0f} million"),
        ("quantisation", model.quant),
        ("context", f"{model.context}{limit} tokens" if model.context else None),
        ("engine", model.engine),
        ("forwards to", model.remote),
        ("stands in for", ", ".join(model.stands_in_for)),
        ("memory", model.memory and f"up to {format_size(model.memory)}"),
        *(("file", f"{file.path} ({format_size(file.size)})") for file in model.files),
        *(("source", file.source) for file in model.files),
        *(("adapter", f"{a.name} at scale {a.scale} {a.problem or ''}") for a in model.adapters),
        *(("note", note) for note in model.notes),
    ]
    print_table([], [fact for fact in facts if fact[1]])
    if model.changed_settings:
        say("\nSettings that differ from the defaults (`rockling set NAME` lists all):")
        rows = [(f"  {k}", setting_text(model.settings[k])) for k in model.changed_settings]
        print_table([], rows)


@rockling.command()
@json_option
def ps(as_json: bool) -> None:
    """List the loaded models."""
    loaded = Client().admin("GET", "/loaded", list[LoadedView])
    if as_json:
        print_json(loaded)
        return
    print_table(
        ["name", "engine", "state", "memory", "context", "requests", "unloads"],
        (
            [m.name, m.engine, m.state, format_size(m.memory), m.context, m.requests, _unloads(m)]
            for m in loaded
        ),
    )
    for names in sorted({(*sorted([m.name, *m.shared_with]),) for m in loaded if m.shared_with}):
        say(f"\nOne worker answers for {' and '.join(names)}, so its memory counts once.")


def _unloads(model: LoadedView) -> str:
    if model.unloads_in is None:
        return "pinned" if model.pinned else "when room is needed"
    return f"in {format_duration(model.unloads_in)}"


@rockling.command()
@click.argument("name")
def stop(name: str) -> None:
    """Unload a model, once its replies under way have finished."""
    Client().admin("DELETE", f"/loaded/{segment(name)}")


@rockling.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
def rm(names: tuple[str, ...]) -> None:
    """Delete a model with its files and settings."""
    client = Client()
    for name in names:
        path = f"/models/{segment(name)}"
        model = client.admin("GET", path, ModelDetails)
        client.admin("DELETE", path)
        say(f"Deleted {name}.")
        for other in model.stands_in_for:
            if other not in map(normalise, names):
                _say_failover_lost(other, model.name)


def _say_failover_lost(model: str, stand_in: str) -> None:
    say(
        f"{model} can no longer fail over to {stand_in}. "
        f"To choose another: rockling set {model} failover=NAME",
        err=True,
    )


@rockling.command()
@click.argument("name")
def use(name: str) -> None:
    """Make a model the one that answers to `default`. Hearing and speaking each have their own."""
    model = Client().admin("PUT", "/active", ModelDetails, body={"model": name})
    purpose = "" if role_of(model.kind) == "chat" else f" for {model.kind}"
    say(f"{model.name} now answers to `default`{purpose}.")
    say_trouble(model)


@rockling.command()
@click.argument("name")
@click.argument("new")
def cp(name: str, new: str) -> None:
    """Make a second model on the same files, with settings of its own."""
    copy = Client().admin("POST", "/copies", ModelDetails, body={"model": name, "name": new})
    say(f"Made {copy.name}. To change its settings: rockling set {copy.name} KEY=VALUE")


@rockling.group()
def alias() -> None:
    """Give models more names, for apps that insist on one."""


@alias.command("add")
@click.argument("alias_name", metavar="ALIAS")
@click.argument("name")
def add_alias(alias_name: str, name: str) -> None:
    """Let ALIAS stand for the model NAME."""
    path = f"/aliases/{segment(alias_name)}"
    model = Client().admin("PUT", path, NamedModel, body={"model": name})
    instead = f", in place of {model.replaced}" if model.replaced else ""
    say(f"{model.name} now answers to {alias_name}{instead}.")


@alias.command("rm")
@click.argument("alias_name", metavar="ALIAS")
def remove_alias(alias_name: str) -> None:
    """Drop an alias, and keep its model."""
    client, name = Client(), normalise(alias_name)
    models = client.admin("GET", "/models", list[ModelSummary])
    client.admin("DELETE", f"/aliases/{segment(alias_name)}")
    for other in (other for model in models for other in model.failover_aliases.get(name, ())):
        _say_failover_lost(other, name)
