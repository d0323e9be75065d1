"""Telling a models folder on another disk from the bare mount point that shows in its absence.

The folder gets a marker file once it is in use, and the home gets a note of that. Methods block.
"""

import os
import shlex
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from appliance.board.findings import Verdict
from appliance.core.home import Home
from appliance.core.state_file import write_file

MARKER = ".rockling"


class ModelsDisk:
    def __init__(self, home: Home) -> None:
        self._folder = home.models
        self._usual = home.root / "models"
        self._marker = home.models / MARKER
        self._note = home.root / "models-folder"

    def absence(self, recorded: Collection[Path] = ()) -> Verdict | None:
        """`recorded` are the files that the library expects, which tell where no marker does."""
        if not self._is_elsewhere() or any(map(os.path.exists, (self._marker, *recorded))):
            return None
        if not recorded and not self._is_noted():
            return None
        folder, marker = shlex.quote(str(self._folder)), shlex.quote(str(self._marker))
        return Verdict(
            "failure",
            f"The disk with the models is missing from {self._folder}.",
            "Mount it, and they come back by themselves. To start afresh in that folder instead, "
            f"run this as Rockling's user: `mkdir -p {folder} && touch {marker}`.",
        )

    def check(self, recorded: Collection[Path], *, writing: bool) -> str | None:
        """Say so if the disk is away. If not, mark a folder that holds models or is about to."""
        absence = self.absence(recorded)
        if self._is_elsewhere() and (recorded or writing):
            with suppress(OSError):  # A full or read-only disk is known by its files alone.
                if not absence and not self._marker.exists():
                    self._folder.mkdir(parents=True, exist_ok=True)
                    self._marker.touch()
                if not self._is_noted():
                    write_file(self._note, bytes(self._folder))
        return f"{absence.message} {absence.remedy}" if absence else None

    def _is_elsewhere(self) -> bool:
        folder = self._folder
        is_link_or_mount = folder.is_symlink() or os.path.ismount(folder)
        return folder != self._usual or is_link_or_mount or self._is_noted()

    def _is_noted(self) -> bool:
        with suppress(OSError):
            return self._note.read_bytes() == bytes(self._folder)
        return False
