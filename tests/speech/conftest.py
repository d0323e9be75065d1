import pytest

from tests.support import speech
from tests.support.daemon import Daemon


@pytest.fixture(scope="session")
def box(tmp_path_factory):
    """A daemon that hears and speaks, with real models."""
    with Daemon(tmp_path_factory.mktemp("voice")) as daemon:
        speech.equip(daemon)
        yield daemon


@pytest.fixture(scope="session")
def command(box):
    """Piper's noise makes every take differ, so tests look for a few plain words in it."""
    return speech.said(box, "Please open the window in the living room.")
