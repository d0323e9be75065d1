"""The Voice page, from a board that cannot speak to one that hears itself."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support import hub, speech
from tests.support.browser import PHONE, Tab, chromium
from tests.support.credentials import logged_in
from tests.support.daemon import Daemon, eventually
from tests.support.loopback_hub import LoopbackHub
from tests.support.wyoming import choose_port

VOICE = "piper-en_gb-cori-medium"


@pytest.fixture(scope="module")
def microphone(tmp_path_factory):
    """The file that Chromium's fake microphone plays, over and over."""
    return tmp_path_factory.mktemp("microphone") / "sound.wav"


@pytest.fixture(scope="module")
def browser(microphone):
    fake = ("--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={microphone}")
    with chromium(*fake) as browser:
        yield browser


@pytest.fixture
def board(tmp_path):
    """Its hub has the tests' own two models under the names that the page asks for."""
    files = {f"en_GB-cori-medium.onnx{it}": f"{speech.voice_file()}{it}" for it in ("", ".json")}
    checkpoint = hub.checkpoint(speech.WHISPER)
    with LoopbackHub() as source, Daemon(tmp_path, HF_ENDPOINT=source.url) as daemon:
        for repository, paths in {
            "rhasspy/piper-voices": files,
            "openai/whisper-base": {path.name: path for path in checkpoint.iterdir()},
        }.items():
            source.add_repository(repository, {n: Path(it).read_bytes() for n, it in paths.items()})
        choose_port(daemon)
        logged_in(daemon)
        yield daemon


def test_voice_is_set_up_in_the_browsers_language_and_tried(browser, board, microphone):
    with Tab(browser, board, locale="en-GB", **PHONE) as tab:
        tab.sign_in().open("voice")
        tab.shows("rockling engine install speech")
        tab.shows(str(board.wyoming_port))
        speech.place(board)
        tab.press("Set up voice")
        tab.press(f"Hear {VOICE}")
        player = tab.page.locator("audio")
        eventually(lambda: player.evaluate("it => it.duration > 1"))

        expect(tab.page.locator("#model-whisper-base")).to_contain_text("active")
        tab.shows("Browsers allow the microphone only")
        recording = speech.wav(speech.said(board, "Please open the window."))
        file = {"name": "memo.wav", "mimeType": "audio/wav", "buffer": recording}
        tab.field("A recording").set_input_files(file)
        expect(tab.page.locator("#heard")).to_contain_text("window")
        tab.audit()

        tab.field("A recording").set_input_files(file | {"buffer": b"no sound"})
        tab.shows("is not audio")
        tab.was_refused(400)

        tab.open("settings")
        expect(tab.region("engines")).to_contain_text("speech ready")
        expect(tab.region("engines")).not_to_contain_text("installed: speech")

        for name in (VOICE, "whisper-base"):
            tab.open(f"model?name={name}")
            fields = tab.page.locator(".setting label")
            expect(fields).to_have_text(["Threads", "Keep alive", "Priority"])
            for text in ("Context", "tokens", "Adapters", "House commands", "gpt-4o"):
                assert text not in tab.page.locator("main").inner_html()
            assert board.get(f"/models/{name}")["context"] is None

    microphone.write_bytes(recording)
    record_on_localhost(browser, board, seconds=len(recording) / 48_000)


def record_on_localhost(browser, board, seconds):
    with Tab(browser, board, host="localhost", permissions=[]) as tab:
        tab.sign_in().open("voice")
        tab.press("Record")
        tab.shows("The browser gave no microphone")

        tab.context.grant_permissions(["microphone"])
        tab.press("Record")
        expect(tab.button("Stop")).to_be_visible()
        tab.page.wait_for_timeout(1000 * seconds + 500)
        tab.press("Stop")
        expect(tab.page.locator("#heard")).to_contain_text("window")
        expect(tab.button("Record")).to_be_visible()
