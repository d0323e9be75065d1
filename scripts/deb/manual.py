"""Write the man page and the shell completions from the commands themselves.

Runs under a Python that has Rockling installed: python -m scripts.deb.manual USR_SHARE
"""

import gzip
import sys
from collections.abc import Iterator
from pathlib import Path

from click.shell_completion import BashComplete, FishComplete, ZshComplete

from appliance import __version__
from appliance.cli.main import rockling
from scripts.command_help import commands

_COMPLETIONS = {
    "bash-completion/completions/rockling": BashComplete,
    "fish/vendor_completions.d/rockling.fish": FishComplete,
    "zsh/vendor-completions/_rockling": ZshComplete,
}
_DESCRIPTION = """\
Rockling serves language models to the apps of a household, over routes that are compatible with
OpenAI's, Ollama's and Anthropic's. The daemon runs as rockling.service. Root and the members of
group rockling may manage it with the commands below."""
_FILES = {
    "/etc/default/rockling": "The daemon's address, port, models folder and other variables.",
    "/var/lib/rockling": "Its settings, keys, models and cache.",
    "/usr/share/doc/rockling": "The manual.",
}


def page() -> str:
    lines = [
        f'.TH ROCKLING 1 "" "Rockling {__version__}"',
        *(".SH NAME", r"rockling \- a language-model server for the household"),
        *(".SH SYNOPSIS", r"\fBrockling\fR COMMAND [OPTIONS] [ARGUMENTS]"),
        *(".SH DESCRIPTION", _text(_DESCRIPTION)),
        *(".SH COMMANDS", *_commands()),
        *(".SH FILES", *(_entry(*file) for file in _FILES.items())),
        *(".SH SEE ALSO", ".BR systemctl (1),", ".BR journalctl (1)"),
    ]
    return "\n".join(lines) + "\n"


def _commands() -> Iterator[str]:
    for command in commands():
        yield _entry(command.usage, command.text.replace("\b\n", ""))
        if command.options:
            yield from (".RS", *(_entry(*option) for option in command.options), ".RE")


def _entry(term: str, meaning: str) -> str:
    return f".TP\n\\fB{_text(term)}\\fR\n{_text(meaning)}"


def _text(words: str) -> str:
    """Each line begins with an empty character, lest roff take it for a request."""
    escaped = words.replace("\\", r"\e").replace("-", r"\-")
    return "\n".join(rf"\&{line}" for line in escaped.splitlines() or [""])


def write(share: Path) -> None:
    files = {"man/man1/rockling.1.gz": gzip.compress(page().encode(), mtime=0)}
    for name, shell in _COMPLETIONS.items():
        files[name] = shell(rockling, {}, "rockling", "_ROCKLING_COMPLETE").source().encode()
    for name, content in files.items():
        (share / name).parent.mkdir(parents=True, exist_ok=True)
        (share / name).write_bytes(content)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
