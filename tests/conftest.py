import time

import pytest
from hypothesis import settings

from tests.support import hub
from tests.support.daemon import Daemon
from tests.support.tiny_models import write_gguf

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tiny_file(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("tiny") / "tiny.gguf")[0]


@pytest.fixture(scope="session")
def endless_file(tmp_path_factory):
    """A tiny model with so long a context that its replies outlast any test."""
    return write_gguf(tmp_path_factory.mktemp("tiny") / "endless.gguf", context=200_000)[0]


@pytest.fixture(scope="session")
def shared(tmp_path_factory, tiny_file):
    """One daemon with real models, for the tests that leave it as they found it."""
    daemon = Daemon(tmp_path_factory.mktemp("shared"))
    daemon.home.mkdir()  # So that it makes its own database, as at a first start.
    with daemon:
        daemon.run("pull", hub.SMOLLM, "--name", "smol", "--quant", "f16")
        daemon.run("pull", hub.GPT2, "--quant", "f16")
        daemon.add("tiny", tiny_file)
        yield daemon


@pytest.fixture(scope="module")
def noon():
    """A time zone in which it is about noon, so that today's backup stays today's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", f"NOON{time.gmtime().tm_hour - 12:+}")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def daemon(tmp_path):
    with Daemon(tmp_path) as daemon:
        yield daemon
