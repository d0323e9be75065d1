import pytest

from tests.support.daemon import Daemon


@pytest.fixture(scope="package")
def _running(tmp_path_factory, tiny_file):
    with Daemon(tmp_path_factory.mktemp("access")) as daemon:
        daemon.add("tiny", tiny_file)
        yield daemon


@pytest.fixture
def home(_running):
    """One daemon for all these tests. Each finds the default settings, and no keys."""
    yield _running
    _running.configure(**dict.fromkeys(_running.get("/config")))
    for key in _running.get("/keys"):
        _running.admin.delete(f"/keys/{key['name']}")
