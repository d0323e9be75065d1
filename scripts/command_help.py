"""Each command's help, in the parts that the man page and the reference both set out."""

import inspect
from collections.abc import Iterator
from typing import NamedTuple

import click

from appliance.cli.main import rockling


class Help(NamedTuple):
    path: str
    usage: str
    # A paragraph that is to keep its lines begins with click's mark, "\b\n".
    text: str
    # Each one's flags and meaning.
    options: list[tuple[str, str]]


def commands() -> Iterator[Help]:
    """By name. A group is among them only if it does something by itself."""
    return _members(rockling, click.Context(rockling, info_name="rockling"))


def _members(group: click.Group, parent: click.Context) -> Iterator[Help]:
    for name, command in sorted(group.commands.items()):
        if command.hidden:
            continue
        context = click.Context(command, parent, name)
        if not isinstance(command, click.Group) or command.invoke_without_command:
            yield _help(context)
        if isinstance(command, click.Group):
            yield from _members(command, context)


def _help(context: click.Context) -> Help:
    command = context.command
    options = (it.get_help_record(context) for it in command.params if isinstance(it, click.Option))
    return Help(
        path=context.command_path,
        usage=" ".join([context.command_path, *command.collect_usage_pieces(context)]),
        text=inspect.cleandoc(command.help or ""),
        options=list(filter(None, options)),
    )
