"""`rockling engine install ggml`, with a real back end and with files that are none."""

import json

import pytest

from scripts.llama_cpp_build import VERSION
from tests.ggml import blas
from tests.support.npu import Board, stand_in

INSTALL = ("engine", "install", "ggml")


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    with Board(tmp_path_factory.mktemp("adding")) as board:
        yield board


def engine(board):
    return next(it for it in board.get("/engines") if it["name"] == "ggml")


def test_an_installed_back_end_takes_over_a_model_that_names_it(board, tiny_file):
    assert "engine install ggml --from FILE" in engine(board)["obstacle"]
    on_cpu = board.text(board.add("m", tiny_file, backend="BLAS"))
    assert "no ggml back end is installed" in board.listed()["m"]["fallback"]

    board.run(*INSTALL, "--from", blas.library())
    listed = json.loads(board.run("engine", "list", "--json"))
    assert [it["libraries"] for it in listed if it["name"] == "ggml"] == [["blas"]]
    assert board.text("m") == on_cpu
    assert board.get("/activity")[0]["engine"] == "ggml"
    assert board.listed()["m"]["fallback"] is None


def test_without_a_file_it_says_what_to_build_against(board):
    message = " ".join(board.refuses(*INSTALL).split())
    assert f"llama-cpp-python {VERSION}" in message and "llama_cpp/lib" in message


def for_another_processor():
    content = blas.library().read_bytes()
    return content[:18] + (243).to_bytes(2, "little") + content[20:]  # RISC-V


def without_its_dependency():
    return blas.library().read_bytes().replace(b"libopenblas.so", b"libgoneblas.so")


BAD_FILES = {
    "not a shared library": lambda: b"<!doctype html>",
    "not built for this": for_another_processor,
    "failed to find ggml_backend_init": lambda: stand_in("rknn").read_bytes(),
    "libgoneblas.so": without_its_dependency,
    "incompatible API version": lambda: blas.library("OLD_ABI").read_bytes(),
    "only an accelerator": lambda: blas.library("GPU").read_bytes(),
    "it crashed": lambda: blas.library("CRASHES_AT_ONCE").read_bytes(),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_and_leaves_the_good_one(board, tmp_path, cause):
    blas.place(board)
    (bad := tmp_path / "libggml-blas.so").write_bytes(BAD_FILES[cause]())
    assert cause in " ".join(board.refuses(*INSTALL, "--from", bad).split())
    (kept,) = (board.home / "runtimes").rglob("*.so")
    assert kept.read_bytes() == blas.library().read_bytes()


def test_a_file_has_to_give_a_name(board, tmp_path):
    (copy := tmp_path / "libggml-blas (1).so").write_bytes(blas.library().read_bytes())
    assert "libggml-NAME.so" in board.refuses(*INSTALL, "--from", copy)
