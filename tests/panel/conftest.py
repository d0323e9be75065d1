import pytest

from tests.support.browser import chromium


# Not for the session: Playwright keeps an event loop running, which other tests cannot have.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser
