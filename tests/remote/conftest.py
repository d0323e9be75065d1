import pytest

from tests.support.daemon import Daemon
from tests.support.house import BUTLER, TALKER
from tests.support.parrot import TOOL_TEMPLATE, write_parrot
from tests.support.tiny_models import write_embedder, write_gguf


@pytest.fixture(scope="session")
def desktop(tmp_path_factory, endless_file):
    folder = tmp_path_factory.mktemp("desktop")
    with Daemon(folder) as daemon:
        for name, script in {"talker": TALKER, "butler": BUTLER}.items():
            daemon.add(name, write_parrot(folder / f"{name}.gguf", script, template=TOOL_TEMPLATE))
        babbler = write_gguf(folder / "babbler.gguf", context=4096, template=TOOL_TEMPLATE)[0]
        daemon.add("babbler", babbler, threads=1)
        daemon.add("endless", endless_file, context=200_000, threads=1)
        daemon.add("embedder", write_embedder(folder / "embedder.gguf"))
        yield daemon


@pytest.fixture(scope="session")
def board(tmp_path_factory):
    folder = tmp_path_factory.mktemp("board")
    with Daemon(folder) as daemon:
        daemon.add("small", write_parrot(folder / "small.gguf", ["From the", " board."]))
        yield daemon
