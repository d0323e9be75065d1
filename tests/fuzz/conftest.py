import pytest

from tests.support import namespace


@pytest.fixture(scope="module", autouse=True)
def only_loopback():
    if namespace.links_up() != ["lo"]:
        pytest.fail("Generated input can name any host. Run these tests with `make fuzz`.")
