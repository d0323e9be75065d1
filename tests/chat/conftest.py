import pytest

from tests.support.templates import templates


@pytest.fixture(scope="session")
def real_templates():
    return templates()
