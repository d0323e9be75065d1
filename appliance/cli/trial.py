"""`rockling try`."""

import time

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from appliance.cli import rockling
from appliance.cli.client import Client, segment
from appliance.cli.output import json_option, print_json, print_table, say
from appliance.core.errors import ConflictError
from appliance.home_assistant.trial.results import Score, TrialView

_POLL_SECONDS = 0.5


@rockling.command("try")
@click.argument("name")
@click.option("--stop", is_flag=True, help="Stop its trial, wherever that was started.")
@json_option
def try_model(name: str, stop: bool, as_json: bool) -> None:
    """Score a model on house commands, with cold and warm times.

    The house is built in, so nothing in yours is switched. It takes some minutes.
    """
    client = Client()
    if stop:
        client.admin("DELETE", f"/trials/{segment(name)}")
        return
    trial = client.admin("POST", "/trials", TrialView, body={"model": name})
    path = f"/trials/{segment(trial.model)}"
    try:
        trial = _follow(client, path, trial)
    except KeyboardInterrupt:
        client.admin("DELETE", path)
        raise
    if trial.error:
        raise trial.error.error()
    if trial.state == "stopped":
        raise ConflictError(f"The trial of {trial.model} was stopped.")
    if as_json:
        print_json(trial)
    else:
        _report(trial)


def _follow(client: Client, path: str, trial: TrialView) -> TrialView:
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn()
    bar = Progress(
        *columns,
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    task, logged = bar.add_task("", total=trial.total), ""
    with bar:
        while trial.state == "running":
            stage = f"Trying the {trial.form} form"
            bar.update(task, description=stage, completed=trial.completed)
            line = f"{stage}: {4 * trial.completed // trial.total * 25}%"
            if bar.disable and line != logged:  # A log gets a line for each quarter.
                say(logged := line, err=True)
            time.sleep(_POLL_SECONDS)
            trial = client.admin("GET", path, TrialView)
    return trial


def _report(trial: TrialView) -> None:
    print_table(
        ["form", "right", "refused", "no call", "wrong", "prompt", "cold", "warm"],
        (_row(score) for score in trial.scores if not score.problem),
    )
    for score in trial.scores:
        if score.problem:
            say(f"\n{score.problem}")
        if score.wrong:
            say(f"\nWrong in the {score.form} form:")
        for outcome in score.outcomes:
            if outcome.mistake:
                say(f'  "{outcome.sentence}": it {outcome.mistake}')
    assert trial.advice
    say(f"\n{trial.advice.text}")
    if value := trial.advice.short_tools:
        say(f"To use the {trial.advice.form} form: rockling set {trial.model} short_tools={value}")


def _row(score: Score) -> list[object]:
    counts = [f"{score.right} of {len(score.outcomes)}", score.refused, score.no_call, score.wrong]
    times = (f"{seconds:.1f} s" for seconds in (score.cold_seconds, score.warm_seconds))
    return [
        score.form,
        *counts,
        f"{score.prompt_tokens} tokens" if score.prompt_tokens else None,
        *times,
    ]
