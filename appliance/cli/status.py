"""`rockling status` and `rockling cache`."""

from collections.abc import Iterator, Sequence

import click

from appliance.board.readings import Clock, Npu
from appliance.board.storage import Space
from appliance.cli import rockling
from appliance.cli.client import Client
from appliance.cli.output import json_option, print_json, print_table, say
from appliance.core.units import format_size
from appliance.status.views import CacheView, StatusView


@rockling.command()
@json_option
def status(as_json: bool) -> None:
    """Show the board's load, clocks, memory and temperatures."""
    view = Client().admin("GET", "/status", StatusView)
    if as_json:
        print_json(view)
    else:
        print_table([], status_rows(view))


def status_rows(view: StatusView) -> Iterator[tuple[str, str]]:
    """Parts that the machine lacks have no row."""
    board = view.board
    yield "Rockling", view.version
    yield "Board", ", ".join(filter(None, (board.name, (board.soc or "").upper()))) or "unknown"
    yield "Kernel", board.kernel or "unknown"
    if board.soc or view.npu.kernel_module:
        yield "NPU driver", _driver(view.npu)
        yield "NPU load", _load(view.npu.load)
    yield "CPU load", _load(view.cpu.load)
    for name, clock in view.clocks.items():
        yield f"Clock {name}", _clock(clock)
    yield "Memory", _space(view.memory)
    if view.swap and view.swap.total:
        yield "Swap", _space(view.swap)
    yield "Disk", _space(view.disk)
    for zone, celsius in view.temperatures.items():
        yield f"Heat {zone.removesuffix('-thermal')}", f"{celsius:.1f} °C"
    yield "Throttled", {True: "yes", False: "no", None: "unknown"}[view.throttled]
    if view.fan:
        readings = ((view.fan.rpm, " rpm"), (view.fan.percent, "%"))
        yield "Fan", ", ".join(f"{value}{unit}" for value, unit in readings if value is not None)
    yield "Requests", f"{view.requests.running} running, {view.requests.waiting} waiting"


def _driver(npu: Npu) -> str:
    if npu.kernel_module == "rknpu":
        return f"rknpu {npu.driver or '(version unknown)'}"
    return "rocket (mainline), which RKLLM cannot use" if npu.kernel_module else "none"


def _load(cores: Sequence[float] | None) -> str:
    return " ".join(f"{share:.0f}%" for share in cores) if cores else "unknown"


def _clock(clock: Clock) -> str:
    now, top = (f"{hz / 1e6:.0f} MHz" if hz else "unknown" for hz in (clock.hertz, clock.top_hertz))
    return f"{now} of {top}, {clock.governor or 'governor unknown'}"


def _space(space: Space | None) -> str:
    return (
        f"{format_size(space.available)} free of {format_size(space.total)}" if space else "unknown"
    )


@rockling.group(invoke_without_command=True)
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
