"""Commands that bring models and adapters in."""

from collections.abc import Mapping
from pathlib import Path

import click

from appliance.cli import from_ollama, rockling
from appliance.cli.client import Client, segment
from appliance.cli.local_files import files_at
from appliance.cli.output import json_option, print_json, print_table, say
from appliance.cli.progress import ProgressBar, amounts
from appliance.core.errors import InvalidRequestError
from appliance.core.units import format_size
from appliance.engines.tasks import GENERATE, task_of
from appliance.models.catalogue import Listed
from appliance.models.formats.filenames import flat_name
from appliance.models.names import name_from
from appliance.status.views import CreatedView, DownloadView, ModelDetails

name_option = click.option("--name", help="What to call it.")
quant_option = click.option("--quant", help="Such as f16, q8_0, q4_0 or q4_k_m.")
path_argument = click.argument("path", type=lambda text: Path(text.strip()).expanduser())
id_argument = click.argument("download_id", metavar="ID")


@rockling.command()
@json_option
def catalogue(as_json: bool) -> None:
    """List good models, and say which fit this machine."""
    entries = Client().admin("GET", "/catalogue", list[Listed])
    if as_json:
        print_json(entries)
        return
    rows = [(e.name, e.kind, format_size(e.size), _fit(e), e.licence, _uses(e)) for e in entries]
    print_table(["name", "kind", "size", "fits", "licence", "good for"], rows)


def _uses(entry: Listed) -> str:
    figures = (
        entry.voice_percent and f"{entry.voice_percent}% of voice commands right",
        entry.tokens_per_second and f"about {entry.tokens_per_second:.0f} tokens/s on this NPU",
        entry.context and f"{entry.context} tokens of context",
    )
    known = ", ".join(figure for figure in figures if figure)
    return f"{entry.good_for} ({known})" if known else entry.good_for


def _fit(entry: Listed) -> str:
    praise = ["recommended"] * entry.recommended + ["best for voice"] * entry.recommended_for_voice
    return ", ".join(praise) or ("yes" if entry.fits else "no")


@rockling.command()
@click.argument("source")
@name_option
@quant_option
@json_option
def pull(source: str, name: str | None, quant: str | None, as_json: bool) -> None:
    """Download a model, and convert it if needed.

    SOURCE is a catalogue name, a Hugging Face repository or address, an Ollama name or a URL.
    """
    client, body = Client(), {"source": source, "name": name, "quant": quant}
    download = client.admin("POST", "/downloads", DownloadView, body=body)
    try:
        _announce(ProgressBar(client, download).follow(), as_json)
    except KeyboardInterrupt:
        say(f"It carries on. To stop it: rockling downloads pause {download.id}", err=True)
        raise


@rockling.command("import")
@path_argument
@name_option
@quant_option
@click.option("--engine", help="Hold the model to this engine.")
@click.option("--tokenizer", type=Path, metavar="DIR", help="A folder with its tokenizer.json.")
@json_option
def import_model(
    path: Path,
    name: str | None,
    quant: str | None,
    engine: str | None,
    tokenizer: Path | None,
    as_json: bool,
) -> None:
    """Copy in a model. The original stays untouched.

    PATH is a model's file, a safetensors folder, a Modelfile, or Ollama's folder (~/.ollama) with
    all its models.
    """
    if store := from_ollama.find_store(path):
        _refuse("Ollama's folder", name=name, quant=quant, engine=engine, tokenizer=tokenizer)
        from_ollama.import_store(store, as_json)
    elif (text := from_ollama.modelfile_text(path)) is not None:
        _refuse("a Modelfile", engine=engine, tokenizer=tokenizer)
        _announce(from_ollama.import_modelfile(path, text, name, quant), as_json)
    else:
        body = {"name": name, "origin": _origin(path), "quant": quant, "engine": engine}
        _announce(_send("/imports", files_at(path, tokenizer), body), as_json)


def _refuse(what: str, **options: object) -> None:
    if given := [name for name, value in options.items() if value]:
        raise InvalidRequestError(f"--{given[0]} does not apply to {what}. Leave it out.")


def _origin(path: Path) -> str:
    """The most telling name in the path, also within Hugging Face's download cache."""
    path = path.absolute() if path.is_file() else path.resolve()
    if path.is_file() and (path.suffix in (".safetensors", ".json") or path.stem == "model"):
        path = path.parent
    if path.parent.name == "snapshots":
        return path.parent.parent.name.rpartition("--")[2]
    return path.name


def _send(route: str, files: list[Path], body: Mapping[str, object]) -> DownloadView:
    listed = []
    for path in files:
        path.open("rb").close()  # An unreadable file is reported before anything is sent.
        status = path.stat()
        listed.append(
            {"name": flat_name(str(path)), "size": status.st_size, "modified": status.st_mtime}
        )
    client = Client()
    download = client.admin("POST", route, DownloadView, body={**body, "files": listed})
    return ProgressBar(client, download).follow(files)


def _announce(arrival: DownloadView | CreatedView, as_json: bool) -> None:
    if as_json:
        print_json(arrival)
        return
    client = Client()
    model = client.admin("GET", f"/models/{segment(arrival.name)}", ModelDetails)
    if (task := task_of(model.kind)) and task is not GENERATE:
        url = f"{client.url}{task.route}"
        say(f"{model.name} is ready. Give apps that name for {task.noun}, at {url}")
    else:
        say(f"{model.name} is ready. Try: rockling run {model.name}")


@rockling.group(invoke_without_command=True)
@json_option
@click.pass_context
def downloads(context: click.Context, as_json: bool) -> None:
    """List downloads, or pause, resume or cancel one."""
    if context.invoked_subcommand:
        return
    views = Client().admin("GET", "/downloads", list[DownloadView])
    if as_json:
        print_json(views)
        return
    rows = [
        (d.id, d.name, d.activity, amounts(d), d.error.message if d.error else d.note)
        for d in views
    ]
    print_table(["id", "name", "state", "progress", "note"], rows)


@downloads.command()
@id_argument
def pause(download_id: str) -> None:
    """Stop a download, and keep what has arrived."""
    Client().admin("POST", f"/downloads/{segment(download_id)}/pause")


@downloads.command()
@id_argument
def resume(download_id: str) -> None:
    """Go on with a paused or failed download."""
    Client().admin("POST", f"/downloads/{segment(download_id)}/resume")


@downloads.command()
@id_argument
def cancel(download_id: str) -> None:
    """Stop a download, and delete what has arrived."""
    client, path = Client(), f"/downloads/{segment(download_id)}"
    download = client.admin("GET", path, DownloadView)
    client.admin("DELETE", path)
    if download.completed and download.state != "cancelled":
        say(
            f"Discarded the {format_size(download.completed)} of {download.name} that had arrived.",
            err=True,
        )
    if download.restoring:
        say(f"The backup's settings no longer wait for {download.name}.", err=True)


@rockling.group()
def adapter() -> None:
    """LoRA adapters. A request chooses one as MODEL+ADAPTER or MODEL+ADAPTER@SCALE."""


@adapter.command("add")
@click.argument("model")
@path_argument
@name_option
@click.option("--scale", type=float, default=1.0, help="Its strength, unless a request says.")
def add_adapter(model: str, path: Path, name: str | None, scale: float) -> None:
    """Copy in an adapter for MODEL: a file, or a PEFT folder for a checkpoint on fastllm."""
    files = files_at(path)
    if len(files) > 1:  # PEFT gives every adapter's files the same names.
        name = name or name_from(_origin(path))
    download = _send("/adapters", files, {"model": model, "name": name, "scale": scale})
    say(f"{download.name}+{download.adapter} is ready.")


@adapter.command("rm")
@click.argument("model")
@click.argument("name", metavar="ADAPTER")
def remove_adapter(model: str, name: str) -> None:
    """Delete one of MODEL's adapters."""
    Client().admin("DELETE", f"/adapters/{segment(f'{model}+{name}')}")
