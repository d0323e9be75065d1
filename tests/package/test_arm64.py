"""The arm64 package's own Python, libraries and daemon, under qemu as the boards' processors."""

import os
import re
from pathlib import Path

import pytest

from scripts.deb.target import ARM64, PREFIX, PYTHON
from tests.support import speech
from tests.support.daemon import eventually
from tests.support.npu import Board, stand_in
from tests.support.packages import built, unpacked
from tests.support.tiny_vision import picture_part, write_vision_model

pytestmark = [pytest.mark.arm64, pytest.mark.timeout(1800)]

# With -0, Python takes this script for itself, and so starts its workers under qemu too.
EMULATED_PYTHON = f"""#!/bin/sh
exec qemu-aarch64-static -L "${{0%/*}}/sysroot" -0 "$0" "${{0%/*}}/python{PYTHON}" "$@"
"""
# ONNX Runtime crashes on the host's own, which older versions of qemu pass on.
CPU_INFO = "".join(
    f"processor: {core}\nCPU implementer: 0x41\nCPU architecture: 8\nCPU variant: 0x4\n"
    "CPU part: 0xd0b\nCPU revision: 0\nFeatures: fp asimd\n\n"
    for core in range(os.cpu_count())
)


@pytest.fixture(scope="module")
def rockling(tmp_path_factory):
    python = unpacked(built("arm64"), tmp_path_factory.mktemp("arm64")) / PREFIX / "bin/emulated"
    python.write_text(EMULATED_PYTHON)
    python.chmod(0o755)
    (proc := python.with_name("sysroot") / "proc").mkdir(parents=True)
    (proc / "cpuinfo").write_text(CPU_INFO)
    proc.with_name("lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    return [str(python), "-P", "-m", "appliance"]


@pytest.mark.parametrize(
    ("soc", "cpu", "variant"),
    [("rk3588", "cortex-a76", "armv8.2_2"), ("rk3576", "cortex-a53", "armv8.0_1")],
)
def test_it_chats_on_the_cpu_and_the_npu(rockling, tmp_path, monkeypatch, soc, cpu, variant):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setattr(eventually, "__defaults__", (600,))  # Emulation is ten times slower.
    with Board(tmp_path, soc=soc, command=rockling, QEMU_CPU=cpu) as board:
        # Quantised, since that is where the variants use different instructions.
        board.send("/imports", write_vision_model(tmp_path / "eye"), name="eye", quant="q4_0")
        for content in ("Hello", [picture_part()]):
            reply = board.chat("eye", content).raise_for_status().json()
            assert reply["usage"]["completion_tokens"] == 12
        maps = Path(f"/proc/{board.worker('eye').pid}/maps").read_text()
        assert set(re.findall(r"libggml-cpu-(\S+)\.so", maps)) == {variant}

        board.run("engine", "install", "rkllm", "--from", stand_in("1.3.0", ARM64.tool("gcc")))
        assert board.reply(board.add_npu("npu"), "say:Hello;") == "Hello"
        assert board.loaded()["npu"]["engine"] == "rkllm"


def test_the_speech_libraries_speak_and_hear(rockling, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setattr(eventually, "__defaults__", (600,))
    with Board(tmp_path, command=rockling, QEMU_CPU="cortex-a76") as board:
        board.configure(wyoming_port=0)
        speech.place_for_package(board.home, ARM64.machine)
        speech.import_models(board)
        recording = speech.wav(speech.said(board, "Open the window."))
        heard = board.openai.audio.transcriptions.create(file=recording, model="whisper-1")
        assert "window" in speech.words_of(heard.text)
