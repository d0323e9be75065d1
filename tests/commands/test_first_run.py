"""What `make run` says, and above all what it says last."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import hub
from tests.support.daemon import Daemon, eventually
from tests.support.loopback_hub import LoopbackHub
from tests.support.tiny_models import write_embedder

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def source():
    with LoopbackHub() as source:
        yield source


def first_run(folder, source):
    environment = Daemon(folder, ROCKLING_PORT=0, HF_ENDPOINT=source.url).environment
    output = folder / "output"
    with output.open("w") as file:
        process = subprocess.Popen(
            [sys.executable, CHECKOUT / "scripts/first_run.py"],
            env=environment,
            stdout=file,
            stderr=file,
        )
    try:
        eventually(lambda: "Ctrl-C" in output.read_text() or process.poll() is not None, 300)
    finally:
        process.terminate()
    assert process.wait() == 0, output.read_text()
    before, _, last = output.read_text().partition("Ctrl-C stops Rockling.")
    return before, last


def test_it_shows_an_answer_and_where_to_point_apps(tmp_path, source):
    files = [path for path in hub.checkpoint(hub.SMOLLM).iterdir() if path.is_file()]
    source.add_repository(hub.SMOLLM, {path.name: path.read_bytes() for path in files})
    before, last = first_run(tmp_path, source)
    assert "outcome=stop" in before or "outcome=length" in before
    assert "/admin/setup#" in before
    assert "with the model `default`" in last


def test_without_a_model_it_says_so_last(tmp_path, source):
    before, last = first_run(tmp_path, source)
    assert "has no model yet" in last
    assert "rockling import" in last
    assert "`default`" not in before + last


def test_an_embedder_is_no_default(tmp_path, source):
    with Daemon(tmp_path) as daemon:
        daemon.add("embedder", write_embedder(tmp_path / "embedder.gguf"))
    before, last = first_run(tmp_path, source)
    assert "No chat model is active" in last
    assert "`default`" not in before + last
