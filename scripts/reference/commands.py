"""The commands, from their help."""

from collections.abc import Iterator

from scripts.command_help import Help, commands
from scripts.reference.markdown import table


def text() -> str:
    return "\n".join(block for command in commands() for block in _section(command))


def _section(command: Help) -> Iterator[str]:
    yield f"## {command.path}\n\n`{command.usage}`\n"
    for paragraph in command.text.split("\n\n"):
        verbatim = paragraph.removeprefix("\b\n")
        yield f"{paragraph}\n" if verbatim == paragraph else f"```\n{verbatim}\n```\n"
    if rows := [(f"`{flags}`", meaning) for flags, meaning in command.options]:
        yield table(["Option", "Meaning"], rows)
