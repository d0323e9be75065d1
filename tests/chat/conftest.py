import pytest

from bench.servers import llama_server


@pytest.fixture(scope="session")
def real_templates():
    """The chat templates in llama.cpp's sources, by file name."""
    if not llama_server._SOURCES.exists():
        llama_server._fetch_sources()
    folder = llama_server._SOURCES / "vendor" / "llama.cpp" / "models" / "templates"
    return {path.stem: path.read_text() for path in folder.glob("*.jinja")}
