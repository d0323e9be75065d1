import pytest

from tests.support.tiny_models import write_gguf


@pytest.fixture(scope="session")
def base_file(tmp_path_factory):
    """A model that only continues text: it has no template, and none of ChatML's tokens."""
    [path] = write_gguf(tmp_path_factory.mktemp("base") / "base.gguf", template=None)
    path.write_bytes(path.read_bytes().replace(b"<|im_", b"<|xx_"))
    return path
