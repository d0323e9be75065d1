import json

import pytest

from tests.support import hub, speech
from tests.support.daemon import Daemon
from tests.support.loopback_hub import LoopbackHub
from tests.support.wyoming import choose_port


@pytest.fixture(scope="session")
def source():
    with LoopbackHub() as source:
        yield source


@pytest.fixture(scope="session")
def voices():
    """The files of Piper's repository. Without its noise, a voice makes every take the same."""
    voice = speech.voice_file()
    config = json.loads(voice.with_suffix(".onnx.json").read_text())
    config["inference"] |= {"noise_scale": 0, "noise_w": 0}
    return {voice.name: voice.read_bytes(), f"{voice.name}.json": json.dumps(config).encode()}


@pytest.fixture(scope="session")
def box(tmp_path_factory, source, voices):
    """A daemon that hears and speaks, with real models. Tests leave it as they found it."""
    source.add_repository(speech.WHISPER, speech.files_in(hub.checkpoint(speech.WHISPER)))
    source.add_repository(
        speech.VOICES, {f"en/en_US/ljspeech/medium/{name}": it for name, it in voices.items()}
    )
    with Daemon(tmp_path_factory.mktemp("voice"), HF_ENDPOINT=source.url) as daemon:
        choose_port(daemon)
        speech.place(daemon)
        for name in (speech.WHISPER, "piper-en_US-ljspeech-medium"):
            assert speech.pull(daemon, name)["state"] == "done"
        yield daemon


@pytest.fixture(scope="session")
def command(box):
    return speech.said(box, "Please open the window in the living room.")
