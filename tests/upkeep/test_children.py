"""No question to a child waits for ever. A pipe stands for a file on a disk that never answers."""

import asyncio
import os

import pytest

from appliance.chat.renderer import client
from appliance.core.children import run_module
from appliance.core.errors import UnavailableError
from appliance.models import inspector


@pytest.fixture
def stalled(tmp_path):
    os.mkfifo(pipe := tmp_path / "stalled.gguf")
    return pipe


def test_a_file_that_stalls_its_inspection_costs_only_its_own_result(
    stalled, tiny_file, monkeypatch
):
    monkeypatch.setattr(inspector, "_INSPECTION_SECONDS", 15)
    first, second = asyncio.run(inspector.inspect([stalled, tiny_file]))
    assert "stalled.gguf gave no answer for 15 s" in first.problem
    assert (second.format, second.problem) == ("gguf", None)


def test_a_silent_conversion_is_stopped(stalled, monkeypatch):
    monkeypatch.setattr(inspector, "_SILENT_SECONDS", 1)
    job = inspector.Prepare(str(stalled.parent), "model", None)
    with pytest.raises(UnavailableError, match=r"no answer for 1 s.*Check that the disk"):
        asyncio.run(inspector.prepare(job, print))


def test_a_renderer_that_does_not_start_is_not_blamed_on_the_template(monkeypatch):
    monkeypatch.setattr(client, "_START_SECONDS", 0)
    with pytest.raises(UnavailableError, match="did not start"):
        asyncio.run(client.Renderer().try_out("{{ messages }}"))


def test_a_module_that_does_not_end_is_stopped(stalled):
    assert run_module("json.tool", stalled, 1) == "it gave no answer for 1 s and was stopped"
