"""What `rockling engine install` lends to an engine's installer: downloads, and a safe way in."""

import asyncio
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from appliance.core.home import Home
from appliance.core.state_file import sync
from appliance.models.sources.client import make_client
from appliance.models.sources.file_list import RemoteFile
from appliance.models.sources.http import INTERACTIVE
from appliance.models.sources.transfer import fetch


@dataclass
class RuntimeInstaller:
    say: Callable[[str], None]

    def fetch(self, url: str, target: Path) -> None:
        async def download() -> None:
            async with make_client() as client:
                file = RemoteFile(target.name, url, None, None)
                await fetch(client, file, target.parent, lambda _: None, self.say, INTERACTIVE)

        self.say(f"Fetching {url}")
        asyncio.run(download())

    @contextmanager
    def placing(self, target: Path) -> Iterator[Path]:
        """By renaming, so that a worker that has the old file loaded keeps it."""
        root = Home.from_environment().runtimes
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=root) as folder:
            staged = Path(folder, target.name)
            yield staged
            target.parent.mkdir(parents=True, exist_ok=True)
            for file in sorted(staged.parent.iterdir(), key=staged.__eq__):  # The library last.
                file.chmod(0o644)
                sync(file)
                file.replace(target.with_name(file.name))
            sync(target.parent)
