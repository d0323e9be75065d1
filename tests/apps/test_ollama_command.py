"""Ollama's own command line, pointed at the daemon."""

import json
import re

import pytest

from bench.errors import BenchError
from bench.processes import run
from bench.servers.ollama import find_ollama, install_ollama

pytestmark = pytest.mark.apps


@pytest.fixture(scope="module")
def program():
    return find_ollama() or install_ollama()


@pytest.fixture
def ollama(program, house, tmp_path):
    def ollama(*arguments):
        settings = {"OLLAMA_HOST": house.url, "OLLAMA_NO_CLOUD": "1", "HOME": str(tmp_path)}
        return run([program, *arguments], **settings).stdout

    return ollama


def names(table):
    return [row.split()[0] for row in table.splitlines()[1:]]


def test_list_names_every_model(ollama):
    assert sorted(names(ollama("list"))) == ["minilm:latest", "smol:latest"]


def test_show_describes_a_model(ollama):
    shown = ollama("show", "smol")
    assert re.search(r"architecture +llama", shown)
    assert re.search(r"context length +8192", shown)
    assert re.search(r"quantization +Q8_0", shown)
    assert "tools" in shown and "vision" not in shown


def test_run_answers_and_ps_shows_the_model_until_it_is_stopped(ollama):
    assert "Paris" in ollama("run", "smol", "What is the capital of France?")
    assert "smol:latest" in names(ollama("ps"))
    ollama("stop", "smol")
    assert "smol:latest" not in names(ollama("ps"))


def test_run_prints_an_embedders_vector(ollama):
    assert len(json.loads(ollama("run", "minilm", "A kettle"))) == 384


def test_rm_is_refused_with_the_command_and_the_setting_that_do_it(ollama, house):
    with pytest.raises(BenchError, match=r"rockling rm.*allowed_managers=127\.0\.0\.1"):
        ollama("rm", "smol")
    assert "smol" in house.listed()
