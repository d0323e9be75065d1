import pytest

from tests.support import hub
from tests.support.daemon import Daemon


@pytest.fixture(scope="session")
def house(tmp_path_factory):
    """A daemon as a household has it: a chat model, `smol`, and an embedder, `minilm`."""
    with Daemon(tmp_path_factory.mktemp("house")) as daemon:
        daemon.run("pull", hub.SMOLLM, "--name", "smol", "--quant", "q8_0")
        daemon.run("pull", hub.MINILM, "--name", "minilm")
        # Many apps name no limit, and so small a model rambles.
        daemon.set("smol", max_tokens=64, temperature=0)
        yield daemon
