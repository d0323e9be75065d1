"""Following a download to its end, with a progress bar."""

import time
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from appliance.cli.client import Client
from appliance.cli.output import plain
from appliance.core.errors import ConflictError, UnavailableError
from appliance.core.units import format_duration, format_size
from appliance.status.views import DownloadView

_POLL_SECONDS = 0.2
_READ_SIZE = 2**20


def amounts(download: DownloadView) -> str:
    text = format_size(download.completed)
    if download.total:
        text += f" of {format_size(download.total)}"
    if download.speed:
        text += f", {format_size(download.speed)}/s"
    if download.seconds_left:
        text += f", {format_duration(download.seconds_left)} left"
    return text


def _new_bar(console: Console) -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )


def reading(path: Path, stage: str) -> Iterator[bytes]:
    """A file's bytes, with a bar of its own."""
    size = path.stat().st_size
    with path.open("rb") as file, _new_bar(Console(stderr=True)) as bar:
        task = bar.add_task(stage, total=size, detail=format_size(size))
        while chunk := file.read(_READ_SIZE):
            yield chunk
            bar.advance(task, len(chunk))


class ProgressBar:
    def __init__(self, client: Client, download: DownloadView) -> None:
        self._client = client
        self._download = download
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._bar = _new_bar(self._console)
        self._task = self._bar.add_task("queued", total=None, detail="")
        self._printed: set[str] = set()

    def follow(self, files: list[Path] | None = None) -> DownloadView:
        """`files` are an import's, which this process reads because the daemon may not."""
        path = f"/downloads/{self._download.id}"
        with self._bar:
            self._print_once(self._download.reason)
            if files and self._download.state == "queued":
                self._client.upload(f"{path}/content", self._read(files))
            while self._download.state in ("queued", "downloading", "converting"):
                time.sleep(_POLL_SECONDS)
                try:
                    self._download = self._client.admin("GET", path, DownloadView)
                except UnavailableError as error:
                    if files:
                        raise
                    raise UnavailableError(f"{error} The download then carries on.") from None
                self._show(self._download)
        download = self._download
        if download.error:
            raise download.error.error()
        if download.state == "paused":
            raise ConflictError(
                f"It was paused. Go on with: rockling downloads resume {download.id}"
            )
        if download.state == "cancelled":
            raise ConflictError(f"The download of {download.name} was cancelled.")
        return download

    def _read(self, files: list[Path]) -> Iterator[bytes]:
        total, sent = self._download.total or 0, 0
        for path in files:
            with path.open("rb") as file:
                while chunk := file.read(_READ_SIZE):
                    yield chunk
                    sent += len(chunk)
                    self._draw(
                        "copying", sent, total, f"{format_size(sent)} of {format_size(total)}"
                    )

    def _show(self, download: DownloadView) -> None:
        self._print_once(download.reason)
        if download.state == "converting":
            stage = download.note or "checking"
            self._draw(stage, download.converted, 1, "")
            if self._bar.disable and download.note:
                self._print_once(f"{stage.capitalize()}...")
        elif download.activity in ("downloading", "retrying"):
            self._print_once(download.note)
            self._draw(download.activity, download.completed, download.total, amounts(download))

    def _draw(self, stage: str, done: float, total: float | None, detail: str) -> None:
        self._bar.update(self._task, description=stage, completed=done, total=total, detail=detail)
        if self._bar.disable and total and detail:  # A log gets a line for each quarter.
            self._print_once(f"{stage.capitalize()}: {int(done / total * 4) * 25}%")

    def _print_once(self, message: str | None) -> None:
        if message and message not in self._printed:
            self._printed.add(message)
            self._console.print(plain(message), soft_wrap=True)
