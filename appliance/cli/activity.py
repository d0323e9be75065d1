"""`rockling activity`."""

from collections.abc import Iterator
from datetime import datetime
from urllib.parse import quote

import click

from appliance.cli import rockling
from appliance.cli.client import Client
from appliance.cli.output import json_option, print_json, print_table, say
from appliance.core.errors import InvalidRequestError
from appliance.core.units import format_duration, format_lapse
from appliance.serving.recorder import MOST_REQUESTS, USUAL_REQUESTS
from appliance.status.request_views import (
    RecentDetails,
    RecentView,
    RecordingView,
    RequestView,
    keyless_address,
)

_ID_LENGTH = 8
_HEADINGS = ["id", "time", "app", "model", "in", "out", "first", "total", "outcome", "notes"]


@rockling.group(invoke_without_command=True)
@click.option(
    "--last",
    "-n",
    type=click.IntRange(min=1),
    help="How many that have ended.  [default: 20, or all with --json]",
)
@json_option
@click.pass_context
def activity(context: click.Context, last: int | None, as_json: bool) -> None:
    """List the requests under way and those that have ended, newest first."""
    if context.invoked_subcommand:
        return
    client = Client()
    recent = client.admin("GET", f"/activity?folded={not as_json}", list[RecentView])
    if as_json:
        print_json(recent[:last])
        return
    running = client.admin("GET", "/requests", list[RequestView])
    recording = client.admin("GET", "/recording", RecordingView)
    rows = [
        *map(_running_row, running[::-1]),
        *(_row(it, recording) for it in recent[: last or 20]),
    ]
    if rows:
        print_table(_HEADINGS, rows)
    else:
        say("No app has asked anything yet.")
    if recording.wanted:
        _say_recording(recording)


@activity.command("show")
@click.argument("request_id", metavar="ID")
@json_option
def show_request(request_id: str, as_json: bool) -> None:
    """Show all that is known of a request, with its text if that was recorded."""
    if not request_id.strip(" ./"):
        raise InvalidRequestError("The id is empty. See `rockling activity`.")
    path = f"/activity/{quote(request_id.strip(), safe='', errors='replace')}"
    request = Client().admin("GET", path, RecentDetails)
    if as_json:
        print_json(request)
        return
    print_table([], [("Time", _clock(request)), *((a, _line(b)) for a, b in request.facts())])
    for passage in request.text or ():
        say(f"\n--- {passage.role} ---\n{passage.text.strip()}")


@activity.command()
@click.argument("requests", type=click.IntRange(1, MOST_REQUESTS), default=USUAL_REQUESTS)
def record(requests: int) -> None:
    """Keep the text of the next few requests, in memory and for an hour."""
    _say_recording(Client().admin("PUT", "/recording", RecordingView, body={"requests": requests}))


@activity.command()
def forget() -> None:
    """Stop recording, and forget all recorded text."""
    Client().admin("DELETE", "/recording")
    say("Nothing is being recorded, and no text is kept.")


def _say_recording(recording: RecordingView) -> None:
    which = "request" if recording.wanted == 1 else f"{recording.wanted} requests"
    say(
        f"Recording the text of the next {which}. Read one with `rockling activity show ID`, "
        "and stop with `rockling activity forget`."
    )


def _running_row(request: RequestView) -> list[object]:
    notes = [
        None if request.progress is None else f"{request.progress:.0%}",
        f"about {format_duration(request.seconds_left)} left" if request.seconds_left else None,
    ]
    return [
        *(request.id[:_ID_LENGTH], "now", _caller(request), request.model),
        *(request.prompt_tokens or None, request.completion_tokens or None),
        *(None, format_lapse(request.seconds), request.state, ", ".join(filter(None, notes))),
    ]


def _row(request: RecentView, recording: RecordingView) -> list[object]:
    model = request.model or _line(request.asked_for or "")[:40]
    notes = "; ".join(_notes(request, is_recorded=request.id in recording.recorded))
    return [
        *(request.id[:_ID_LENGTH], _clock(request), _caller(request), model),
        *(request.prompt_tokens or None, request.completion_tokens or None),
        request.first_token and format_lapse(request.first_token),
        *(format_lapse(request.seconds), request.ending, _line(notes)),
    ]


def _notes(request: RecentView, *, is_recorded: bool) -> Iterator[str]:
    if is_recorded:
        yield "text recorded"
    if request.stood_in:
        yield f"in place of {request.asked_for or 'another model'}"
    if request.tools_called:
        yield f"called {', '.join(request.tools_called)}"
    elif request.only_talked:
        yield f"no tool called, of {request.tool_count} offered"
    elif request.tool_results:
        yield f"after {', '.join(request.tool_results)}"
    if request.reason and request.outcome != "request_cancelled":
        yield request.reason


def _caller(request: RecentView | RequestView) -> str:
    address = keyless_address(request)
    return f"{request.app} ({address})" if address else request.app


def _clock(request: RecentView) -> str:
    return f"{datetime.fromtimestamp(request.time):%Y-%m-%d %H:%M:%S}"


def _line(text: str) -> str:
    """An app has a say in it, and must not add rows."""
    return " ".join(text.split())
