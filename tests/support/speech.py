"""The speech libraries and real models, fetched once per machine, and sound to try them on."""

import functools
import hashlib
import io
import os
import re
import shutil
import subprocess
import sys
import wave
from contextlib import suppress
from pathlib import Path

from huggingface_hub import hf_hub_download

from appliance.engines.speech.install import REQUIREMENTS, unpack_wheels
from scripts.deb.target import PYTHON
from scripts.llama_cpp_build import CACHE
from tests.support import hub
from tests.support.runtimes import installed
from tests.support.wyoming import choose_port

WHISPER = "openai/whisper-tiny"
VOICES = "rhasspy/piper-voices"
VOICE = "piper-en_us-ljspeech-medium"


@functools.cache
def libraries():
    home = CACHE / f"speech-{hashlib.sha256(REQUIREMENTS.read_bytes()).hexdigest()[:12]}"
    return installed("speech", home, f"runtimes/speech/{sys.implementation.cache_tag}")


def place_for_package(home, machine):
    """Those for the package's Python, in a home that has no pip or cannot reach an index."""
    folder = home / f"runtimes/speech/cpython-{PYTHON.replace('.', '')}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    unpack_wheels(folder, f"--python-version={PYTHON}", f"--platform=manylinux_2_28_{machine}")
    shutil.copy(REQUIREMENTS, folder)


def place(daemon):
    """Where `rockling engine install` would, without the cost of fetching them again."""
    (daemon.home / "runtimes").mkdir(exist_ok=True)
    (daemon.home / "runtimes/speech").symlink_to(libraries().parent)


@functools.cache
def voice_file():
    path = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

    def fetch(**options):
        hf_hub_download(VOICES, f"{path}.json", **options)
        return Path(hf_hub_download(VOICES, path, **options))

    with suppress(FileNotFoundError):
        return fetch(local_files_only=True)
    return fetch()


def equip(daemon):
    choose_port(daemon)
    place(daemon)
    import_models(daemon)


def import_models(daemon):
    daemon.run("import", hub.checkpoint(WHISPER), "--name", "whisper-tiny")
    daemon.run("import", voice_file(), "--name", VOICE)


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def pull(daemon, source):
    return daemon.ended(daemon.admin.post("/downloads", json={"source": source}).json()["id"])


def run_with_libraries(code, content=b""):
    """They stay out of the tests' own process, as they do out of the daemon."""
    environment = os.environ | {"PYTHONPATH": str(libraries()), "ORT_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-c", code]
    ended = subprocess.run(command, input=content, env=environment, capture_output=True)
    assert ended.returncode == 0, ended.stderr.decode()
    return ended.stdout


def recoded(content, container, codec):
    """In stereo at 48 kHz, as phones and browsers record."""
    code = f"""if True:
        import av, io, sys
        source = av.open(io.BytesIO(sys.stdin.buffer.read()))
        with av.open(written := io.BytesIO(), "w", {container!r}) as target:
            stream = target.add_stream({codec!r}, 48000, layout="stereo")
            for frame in [*source.decode(audio=0), None]:
                target.mux(stream.encode(frame))
        sys.stdout.buffer.write(written.getvalue())
    """
    return run_with_libraries(code, content)


@functools.cache
def said(daemon, text):
    """16-bit samples at 24 kHz. A recogniser as small as the tests' needs it said slowly."""
    body = {"input": text, "response_format": "pcm", "speed": 0.85}
    return daemon.http.post("/v1/audio/speech", json=body).raise_for_status().content


def silence(seconds, rate=24_000):
    return bytes(2 * int(seconds * rate))


def wav(samples, rate=24_000):
    with wave.open(written := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(samples)
    return written.getvalue()


def words_of(text):
    return set(re.findall(r"\w+", text.lower()))
