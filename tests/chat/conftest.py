import json
import re

import pytest

from bench.servers.llama_server import llama_cpp_sources


@pytest.fixture(scope="session")
def real_templates():
    """The chat templates in llama.cpp's sources, by name."""
    sources = llama_cpp_sources()
    templates = {path.stem: path.read_text() for path in sources.glob("models/templates/*.jinja")}
    # This one has no file, but is quoted in a test.
    quoting = (sources / "tests" / "test-chat-template.cpp").read_text()
    quoted = re.search(r'"ChatGLM3",\n[^"]*(".*"),\n', quoting)[1]
    return templates | {"chatglm3": json.loads(quoted)}
