"""`rockling cache`."""

import click

from appliance.cli.client import Client
from appliance.cli.output import json_option, print_json, print_table, say
from appliance.core.units import format_size
from appliance.status.views import CacheView


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def cache(context: click.Context, as_json: bool) -> None:
    """Show the prompts that are saved on disk."""
    if context.invoked_subcommand:
        return
    view = Client().admin("GET", "/cache", CacheView)
    if as_json:
        print_json(view)
    elif not view.enabled:
        say("The cache is off. Turn it on with: rockling config cache=true")
    else:
        if rows := [(m.name, m.entries, m.tokens, format_size(m.size)) for m in view.models]:
            print_table(["model", "prompts", "tokens", "size"], rows)
        say(f"{format_size(view.size)} of {format_size(view.quota)} in {view.folder}")
        say(f"{format_size(view.written_today)} of {format_size(view.daily_budget)} written today")


@cache.command()
def clear() -> None:
    """Forget every prompt, in memory and on disk."""
    Client().admin("DELETE", "/cache")
    say("The cache is empty.")


COMMANDS = [cache]
