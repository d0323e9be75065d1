"""`rockling engine install fastllm`. The real wheel is fetched by tests/support/fastllm.py."""

import shutil
import subprocess
import zipfile

import pytest

from appliance.core.errors import RocklingError
from appliance.engines.fastllm import install
from appliance.models.runtime_installer import RuntimeInstaller
from tests.support import fastllm
from tests.support.daemon import error_of
from tests.support.npu import Board, stand_in

DEPOT = RuntimeInstaller(print)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCKLING_HOME", str(tmp_path / "home"))


def write_wheel(folder):
    library, wheel = fastllm.library(), folder / "ftllm-1.9.0-py3-none-manylinux_2_31_x86_64.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.write(library, "ftllm/libfastllm_tools-cpu.so")
        archive.write(library.with_name("libnuma.so.1"), "ftllm/libnuma.so.1")
        archive.writestr("ftllm/libfastllm_tools.so", "The one for CUDA.")
        metadata = "Metadata-Version: 2.1\nName: ftllm\nVersion: 1.9.0\n"
        archive.writestr("ftllm-1.9.0.dist-info/METADATA", metadata)
        archive.writestr("ftllm-1.9.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    return wheel


def test_a_model_waits_for_the_library_and_answers_once_it_is_there(tmp_path):
    with Board(tmp_path / "board") as board:
        fastllm.add(board, "m", fastllm.write_checkpoint(tmp_path / "m"))
        assert "rockling engine install fastllm" in error_of(board.complete("m"), 503)["message"]
        board.run("engine", "install", "FastLLM", "--from", write_wheel(tmp_path))
        assert board.complete("m", max_tokens=1).is_success
        (engine,) = (it for it in board.get("/engines") if it["name"] == "fastllm")
        assert engine["available"]
        kept = sorted(path.name for path in board.home.glob("runtimes/*/*"))
        assert kept == ["libfastllm_tools.so", "libnuma.so.1"]


def test_a_wheel_with_another_digest_is_discarded(tmp_path, monkeypatch):
    write_wheel(tmp_path)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with pytest.raises(RocklingError, match="does not match the recorded digest"):
        install.install(None, None, DEPOT)
    assert not list((tmp_path / "home/runtimes").iterdir())


def test_what_is_not_the_library_is_refused_and_the_installed_one_stays(tmp_path):
    install.install(None, fastllm.library(), DEPOT)
    installed = install.library_stamp()
    for name in ("page.so", "cut.whl"):
        (tmp_path / name).write_text("<html>")
    for copy, message in (
        (tmp_path / "page.so", "not a shared library"),
        (tmp_path / "cut.whl", "not a whole wheel"),
        (stand_in("rknn"), "undefined symbol"),
    ):
        with pytest.raises(RocklingError, match=message):
            install.install(None, copy, DEPOT)
    assert install.library_stamp() == installed


@pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not installed")
def test_without_a_wheel_the_pinned_commit_is_built(tmp_path, monkeypatch):
    """A local repository stands in for fastllm's, with the same target and result."""
    source, git = tmp_path / "source", ["git", "-C", tmp_path / "source"]
    shutil.copytree(fastllm.library().parent, source / "ftllm")
    (source / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.5)\nproject(stand_in NONE)\n"
        'if(NOT USE_NUMAS STREQUAL "OFF")\nmessage(FATAL_ERROR "no libnuma-dev")\nendif()\n'
        "add_custom_target(fastllm_tools ${CMAKE_COMMAND} -E copy_directory "
        "${CMAKE_SOURCE_DIR}/ftllm ${CMAKE_BINARY_DIR}/tools/ftllm)\n"
    )
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Stand in"]):
        subprocess.run([*git, *command], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    monkeypatch.setattr(install, "REPOSITORY", str(source))
    monkeypatch.setattr(install.platform, "machine", lambda: "unheard-of")
    with pytest.raises(RocklingError, match="Fetching the source failed"):
        install.install(None, None, DEPOT)
    monkeypatch.setattr(install, "COMMIT", commit)
    assert install.install(None, None, DEPOT).read_bytes() == fastllm.library().read_bytes()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RocklingError, match="apt install git cmake make"):
        install.install(None, None, DEPOT)
