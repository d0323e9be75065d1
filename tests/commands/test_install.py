"""Installed outside the checkout, Rockling pulls a model and answers."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from scripts import llama_cpp_build
from tests.support import hub
from tests.support.daemon import Daemon

pytestmark = pytest.mark.install

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_installed_rockling_pulls_and_answers(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    pip = ["venv/bin/pip", "--quiet"]
    package = f"git+{CHECKOUT.as_uri()}"
    if kind == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", CHECKOUT], check=True)
        [package] = tmp_path.glob("rockling-*.whl")
    subprocess.run([*pip, "install", llama_cpp_build.wheel(), package], check=True)
    with Daemon(tmp_path, [str(tmp_path / "venv/bin/rockling")]) as daemon:
        styles = re.search(r"/admin/static/\S+\.css", daemon.http.get("/admin/login").text)
        assert daemon.http.get(styles[0]).is_success
        daemon.run("pull", hub.SMOLLM)
        daemon.run("set", "default", "temperature=0")
        assert "Paris" in daemon.run("run", "default", "What is the capital of France?")
