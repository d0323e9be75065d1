import pytest

from tests.support.daemon import Daemon
from tests.support.tiny_models import write_gguf


@pytest.fixture(scope="session")
def base_file(tmp_path_factory):
    """A model that only continues text: it has no template, and none of ChatML's tokens."""
    [path] = write_gguf(tmp_path_factory.mktemp("base") / "base.gguf", template=None)
    path.write_bytes(path.read_bytes().replace(b"<|im_", b"<|xx_"))
    return path


@pytest.fixture(scope="session")
def workshop(tmp_path_factory, tiny_file):
    """A daemon in which tests make models, each under names of its own."""
    with Daemon(tmp_path_factory.mktemp("workshop")) as daemon:
        daemon.add("tiny", tiny_file)
        yield daemon
