"""`rockling admin-link` and `rockling key`."""

import time
from typing import get_args
from urllib.parse import quote

import click

from appliance.api.admin.access_views import KeyView, LinkView, NewKeyView
from appliance.cli import rockling
from appliance.cli.client import Client
from appliance.cli.output import json_option, print_json, print_table, say
from appliance.core.errors import NotFoundError
from appliance.core.units import format_duration
from appliance.settings.model import Priority


@rockling.command("admin-link")
@json_option
def admin_link(as_json: bool) -> None:
    """Print the one-time link that sets the panel's password."""
    link = Client().admin("POST", "/link", LinkView)
    if as_json:
        print_json(link)
        return
    say("Open this link to set the panel's password. It works once, within a day.", err=True)
    say(link.url)


@rockling.group()
def key() -> None:
    """Give each app a key of its own."""


@key.command()
@click.argument("name")
@click.option(
    "--priority",
    type=click.Choice(get_args(Priority), case_sensitive=False),
    default="normal",
    show_default=True,
    help="Whose requests go first.",
)
@click.option("--owner", is_flag=True, help="Let it manage models and everything else.")
@json_option
def create(name: str, priority: str, owner: bool, as_json: bool) -> None:
    """Make a key and print it. It cannot be shown again."""
    body = {"name": name, "priority": priority, "owner": owner}
    made = Client().admin("POST", "/keys", NewKeyView, body=body)
    if as_json:
        print_json(made)
        return
    say(f"This is the key for {made.name}. It cannot be shown again.", err=True)
    say(made.key)


@key.command("list")
@json_option
def list_keys(as_json: bool) -> None:
    """List the keys, with their use."""
    keys = Client().admin("GET", "/keys", list[KeyView])
    if as_json:
        print_json(keys)
        return
    headings = ["name", "key", "role", "priority", "last used", "requests", "read", "written"]
    print_table(headings, map(_row, keys))


def _row(view: KeyView) -> list[object]:
    used = view.last_used and f"{format_duration(max(0, time.time() - view.last_used))} ago"
    role = "owner" if view.owner else "app"
    counts = (view.requests, view.prompt_tokens, view.completion_tokens)
    return [view.name, f"{view.hint}...", role, view.priority, used or "never", *counts]


@key.command()
@click.argument("name")
def revoke(name: str) -> None:
    """Make a key stop working, at once and for good. NAME may be the key itself."""
    if "/" in name or not name.strip(" ."):  # Such a path would lead to another route.
        raise NotFoundError(f"There is no key named {name!r}. See `rockling key list`.")
    Client().admin("DELETE", f"/keys/{quote(name, errors='replace')}")
    say(f"Revoked {name.strip()}.")
