"""A network namespace with nothing but loopback, for tests whose packets must go nowhere."""

import subprocess
import sys
from pathlib import Path

_UNSHARE = ["unshare", "--map-root-user", "--net"]


def run_isolated(module, *arguments):
    """Run `module` in a new namespace. It calls `enter` before it does anything else."""
    command = [*_UNSHARE, sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[2]).returncode


def enter():
    """Bring loopback up, after making sure that there is no other way out."""
    assert not links_up(), "This is not a new namespace."
    ip("link set lo up")


def links_up():
    listing = subprocess.check_output(["ip", "-brief", "link", "show", "up"], text=True)
    return [line.split()[0] for line in listing.splitlines()]


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)
