"""`make setup` keeps a build of llama.cpp only once it has computed correctly."""

import platform
import subprocess
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from scripts import llama_cpp_build

# Laid over the installed llama.cpp, as a miscompiled one would behave.
CRASHES = "import llama_cpp, signal; llama_cpp.llama_decode = lambda *_: signal.raise_signal(4)"
MISCOMPUTES = """
import llama_cpp, random
real = llama_cpp.llama_get_logits_ith
def spoilt(*arguments):
    logits = real(*arguments)
    for token in range(256):
        logits[token] = random.random()
    return logits
llama_cpp.llama_get_logits_ith = spoilt
"""
SOUND = ""


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """Stands in for the compiler alone: the check is the real one."""
    behaviours = {}

    def compile_(folder, *, native):
        path = folder / f"{'native' if native else 'portable'}.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr("sitecustomize.py", behaviours[path.stem])
        return path

    monkeypatch.setattr(llama_cpp_build, "CACHE", tmp_path)
    monkeypatch.setattr(llama_cpp_build, "_compile", compile_)
    return behaviours


def test_a_sound_build_is_kept(builds):
    builds["native"] = SOUND
    assert llama_cpp_build.wheel().name == "native.whl"


def test_a_build_that_crashes_gives_way_to_a_portable_one(builds, tmp_path, capfd):
    builds.update(native=CRASHES, portable=SOUND)
    assert [llama_cpp_build.wheel()] == list(tmp_path.rglob("*.whl"))
    assert llama_cpp_build.wheel().name == "portable.whl"
    assert "Illegal instruction" in capfd.readouterr().err


def test_no_build_that_miscomputes_is_kept(builds, tmp_path, capfd):
    builds.update(native=MISCOMPUTES, portable=MISCOMPUTES)
    with pytest.raises(SystemExit, match="neither was kept"):
        llama_cpp_build.wheel()
    assert not list(tmp_path.rglob("*.whl"))
    assert "wrong results with q8_0" in capfd.readouterr().err


def test_sources_wanted_by_several_at_once_are_downloaded_once(tmp_path, monkeypatch):
    def download(folder):
        time.sleep(0.2)
        folder.mkdir()  # Fails for a second download.

    monkeypatch.setattr(llama_cpp_build, "CACHE", tmp_path)
    monkeypatch.setattr(llama_cpp_build, "_download", download)
    with ThreadPoolExecutor(3) as pool:
        [folder] = set(pool.map(lambda _: llama_cpp_build.sources(), range(3)))
    assert folder.is_dir()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AMX is Intel's")
def test_a_processor_with_amx_gets_a_build_without_it(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.21)\nproject(probe C CXX)\n"
        "add_library(probe OBJECT probe.cpp)\n"
        "target_compile_options(probe PRIVATE -march=sapphirerapids)\n"
    )
    (tmp_path / "probe.cpp").write_text(
        "#if defined __AMX_INT8__ || defined __AMX_TILE__ || !defined __AVX512VNNI__\n"
        "#error\n#endif\n"
    )
    include = f"-DCMAKE_PROJECT_INCLUDE={llama_cpp_build.CMAKE_INCLUDE}"
    subprocess.run(["cmake", "-S", tmp_path, "-B", tmp_path / "build", include], check=True)
    assert subprocess.run(["cmake", "--build", tmp_path / "build"]).returncode == 0
