import pytest

from tests.support.boards import write_tree


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Makes this process see a tree of files as its machine."""
    monkeypatch.setenv("ROCKLING_SYSROOT", str(tmp_path / "root"))
    monkeypatch.setenv("ROCKLING_HOME", str(tmp_path / "home"))
    for name in ("ROCKLING_MODELS", "ROCKLING_RKLLM_LIB"):
        monkeypatch.delenv(name, raising=False)
    return lambda files: write_tree(tmp_path / "root", files)
