import pytest

from tests.support import boards
from tests.support.browser import chromium, firefox
from tests.support.credentials import logged_in
from tests.support.daemon import Daemon


# Not for the session: Playwright keeps an event loop running, which other tests cannot have.
@pytest.fixture(scope="module")
def browser(request):
    with firefox() if getattr(request, "param", "") == "firefox" else chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def household(tmp_path_factory, endless_file):
    """A hot pretended board with a password and a model, for tests that leave it as it was."""
    folder = tmp_path_factory.mktemp("household")
    throttling = {f"{boards.THERMAL}/cooling_device0/cur_state": 3}
    boards.write_tree(folder / "root", boards.RK3588 | throttling)
    with Daemon(folder, ROCKLING_SYSROOT=folder / "root") as daemon:
        daemon.add("talker", endless_file, temperature=0, context=100_000, max_tokens=90_000)
        logged_in(daemon)
        yield daemon
