"""The commands, from their help."""

import inspect
from collections.abc import Iterator

import click

from appliance.cli.main import rockling
from scripts.reference.markdown import table


def text() -> str:
    return "\n".join(_sections(click.Context(rockling, info_name="rockling")))


def _sections(context: click.Context) -> Iterator[str]:
    command = context.command
    if not isinstance(command, click.Group) or (context.parent and command.invoke_without_command):
        yield from _section(context)
    if isinstance(command, click.Group):
        for name, member in sorted(command.commands.items()):
            if not member.hidden:
                yield from _sections(click.Context(member, context, name))


def _section(context: click.Context) -> Iterator[str]:
    command = context.command
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    yield f"## {context.command_path}\n\n`{usage}`\n"
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        verbatim = paragraph.removeprefix("\b\n")
        yield f"{paragraph}\n" if verbatim == paragraph else f"```\n{verbatim}\n```\n"
    options = (it.get_help_record(context) for it in command.params if isinstance(it, click.Option))
    if rows := [(f"`{flags}`", meaning) for flags, meaning in filter(None, options)]:
        yield table(["Option", "Meaning"], rows)
