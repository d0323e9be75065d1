import anthropic
import openai
import pytest

from tests.support.daemon import Daemon
from tests.support.house import BUTLER, TALKER
from tests.support.parrot import TOOL_TEMPLATE, write_parrot
from tests.support.tiny_models import write_embedder, write_gguf, write_reranker
from tests.support.tiny_vision import write_vision_model


@pytest.fixture(scope="session")
def house(tmp_path_factory, endless_file):
    """A daemon with a tiny model of each kind. Its clients check replies against their types."""
    folder = tmp_path_factory.mktemp("house")
    with Daemon(folder) as daemon:
        for name, script in {"talker": TALKER, "butler": BUTLER}.items():
            daemon.add(name, write_parrot(folder / f"{name}.gguf", script, template=TOOL_TEMPLATE))
        babbler = write_gguf(folder / "babbler.gguf", context=4096, template=TOOL_TEMPLATE)[0]
        daemon.add("babbler", babbler)
        daemon.add("endless", endless_file, context=200_000, temperature=0)
        daemon.add("embedder", write_embedder(folder / "embedder.gguf"))
        daemon.add("reranker", write_reranker(folder / "reranker.gguf"))
        daemon.run("import", write_vision_model(folder / "seer")[0].parent, "--name", "seer")
        daemon.set("seer", temperature=0)
        strict = {"api_key": "dummy", "max_retries": 0, "_strict_response_validation": True}
        daemon.openai = openai.OpenAI(base_url=f"{daemon.url}/v1", **strict)
        daemon.anthropic = anthropic.Anthropic(base_url=daemon.url, **strict)
        yield daemon
