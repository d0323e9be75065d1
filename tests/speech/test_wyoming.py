"""The Wyoming server, asked as Home Assistant asks, and as no client should."""

import socket
import sys
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest
from wyoming.event import Event
from wyoming.info import Info
from zeroconf import Zeroconf

from appliance.core.errors import ForbiddenError
from appliance.settings.appliance import Config
from appliance.wyoming.server import check_client
from tests.support import assist, namespace, speech
from tests.support.daemon import Daemon, eventually
from tests.support.namespace import ip
from tests.support.parrot import TOOL_TEMPLATE, write_parrot
from tests.support.speech import VOICE, said, silence, wav, words_of
from tests.support.wyoming import PCM, Client


@pytest.fixture
def client(box):
    with Client(box) as client:
        yield client


@contextmanager
def configured(box, **settings):
    box.configure(**settings)
    try:
        yield
    finally:
        box.configure(**dict.fromkeys(settings))


def unload(box):
    for name in box.loaded():
        box.admin.delete(f"/loaded/{name}").raise_for_status()


def test_it_describes_itself_and_loads_the_models_only_when_a_person_speaks(box, client, tiny_file):
    unload(box)
    client.send("describe")
    info = Info.from_event(Event("info", client.receive("info")))
    [hearing], [speaking] = info.asr, info.tts
    assert hearing.name == speaking.name and "de" in hearing.models[0].languages
    assert [(voice.name, voice.languages) for voice in speaking.voices] == [(VOICE, ["en-US"])]
    assert speaking.supports_synthesize_streaming and not box.loaded()

    box.add("chat", tiny_file)
    box.admin.put("/active", json={"model": "chat"})
    client.begin()
    eventually(lambda: box.loaded().keys() == {"whisper-tiny", VOICE, "chat"})
    box.admin.delete("/models/chat").raise_for_status()


def test_commands_are_heard_one_after_another(client, command):
    client.send("something-new")
    assert "window" in words_of(client.transcribe(command, language="en-GB"))
    assert client.transcribe(silence(1)) == ""


def test_the_work_is_done_in_the_closing_silence(box, client, command):
    client.transcribe(command)
    worker = box.worker("whisper-tiny")

    def spent():
        return sum(worker.cpu_times()[:2])

    def has_settled(seen=[None] * 20):
        """A process that is held up spends nothing either, but it is not asleep."""
        threads = (box.process.pid, *(thread.id for thread in worker.threads()))
        is_asleep = all(psutil.Process(it).status() == psutil.STATUS_SLEEPING for it in threads)
        seen.append(spent() if is_asleep else None)
        return is_asleep and len(set(seen[-20:])) == 1

    before = spent()
    client.begin()
    client.play(command + silence(0.7))
    eventually(has_settled)
    ahead = spent()
    client.send("audio-stop")
    assert "window" in words_of(client.receive("transcript")["text"])
    assert spent() - ahead < (ahead - before) / 4


def test_a_speaker_who_draws_breath_is_heard_to_the_end(box, client, command):
    rest = said(box, "And good morning to you.")
    heard = client.transcribe(command + silence(0.6) + rest + silence(0.7))
    assert words_of(heard) >= {"window", "morning"}


def test_names_guide_the_recogniser(box, client):
    samples = said(box, "Open the window in Erik's room.")
    for name in ("Erik", "Eric"):
        names = ["Front Door", f"{name}'s room", f"{name}'s window"]
        assert name in client.transcribe(samples, transcript_names=names)


def test_home_assistants_prompt_tells_the_names_and_the_model_even_past_a_restart(
    box, tiny_file, tmp_path
):
    samples = said(box, "Open the window in Erik's room.")
    box.add("active", tiny_file)
    box.add(
        "agent", write_parrot(tmp_path / "a.gguf", ["Done."], template=TOOL_TEMPLATE, context=8192)
    )
    for name in ("Eric", "Erik"):
        devices = [("Front Door", "lock", ""), (f"{name}'s window", "cover", f"{name}'s room")]
        box.openai.chat.completions.create(model="agent", **assist.body("Hi", devices=devices))
        assert name in box.openai.audio.transcriptions.create(file=wav(samples), model="").text
    unload(box)
    box.restart()
    eventually(lambda: box.log.count("Wyoming answers") == box.log.count("is listening at"))
    with Client(box) as client:
        assert "Erik" in client.transcribe(samples)
    eventually(lambda: box.loaded().keys() == {"whisper-tiny", VOICE, "agent"})
    for name in ("agent", "active"):
        box.admin.delete(f"/models/{name}").raise_for_status()


def test_a_reply_is_spoken_while_it_is_being_written_and_only_once(box, client):
    client.send("synthesize-start", voice={"name": VOICE})
    for piece in ("Good *", "*morning**", ". Open"):
        client.send("synthesize-chunk", text=piece)
    rate = client.receive("audio-start")["rate"]
    client.send("synthesize-chunk", text=" the window.")
    client.send("synthesize", text="Good **morning**. Open the window.")
    client.send("synthesize-stop")
    *chunks, stop, _ = client.until("synthesize-stopped")
    assert stop.type == "audio-stop"
    recording = wav(b"".join(chunk.payload for chunk in chunks), rate)
    heard = box.openai.audio.transcriptions.create(file=recording, model="whisper-1").text.lower()
    assert (heard.count("morning"), heard.count("window")) == (1, 1) and "asterisk" not in heard


def test_what_comes_before_a_tools_call_is_spoken_meanwhile_and_frees_the_voice(box, client):
    client.send("synthesize-start")
    client.send("synthesize-chunk", text="Good morning.")
    rate = client.receive("audio-start")["rate"]
    eventually(lambda: not box.get("/requests"))
    box.admin.delete(f"/loaded/{VOICE}").raise_for_status()  # As a reply that needs the room does.
    assert VOICE not in box.loaded()
    client.send("synthesize-chunk", text="Open the window.")
    client.send("synthesize-stop")
    *chunks, _, _ = client.until("synthesize-stopped")
    recording = wav(b"".join(chunk.payload for chunk in chunks), rate)
    heard = box.openai.audio.transcriptions.create(file=recording, model="whisper-1").text
    assert words_of(heard) >= {"morning", "window"}


def test_a_command_does_not_wait_for_a_long_stream_that_came_all_at_once(box, client, command):
    pcm = PCM | {"rate": 4000}
    with Client(box) as other:
        for _ in range(120):
            other.send("audio-chunk", silence(10, 4000), **pcm)
        other.send("audio-stop")
        [long] = eventually(lambda: box.get("/requests"))
        assert "window" in words_of(client.transcribe(command))
        box.admin.delete(f"/requests/{long['id']}").raise_for_status()
        other.receive("error")


@pytest.mark.parametrize("text", ["Hello.", "", "🙂"])
def test_a_plain_request_gets_sound_even_for_nothing(client, text):
    client.send("synthesize", text=text)
    assert client.until("audio-stop")[0].type == "audio-start"


@pytest.mark.parametrize(
    ("sent", "code"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "invalid_request"),
        (b"[1]\n", "invalid_request"),
        (b'{"type": "describe", "data_length": "many"}\n', "invalid_request"),
        (b"x" * 200_000, "invalid_request"),
        (b'{"type": "audio-chunk", "payload_length": 99999999999}\n', "request_too_large"),
        (b'{"type": "describe", "data_length": 99999999999}\n', "request_too_large"),
        (b'{"type": "audio-start", "data": {"rate": 0}}\n', "invalid_request"),
        (b'{"type": "synthesize", "data": {"text": 7}}\n', "invalid_request"),
        (b'{"type": "synthesize", "data": {"voice": {"name": "x"}}}\n', "invalid_request"),
    ],
    ids=range(9),
)
def test_a_bad_event_gets_a_named_error(client, sent, code):
    client.socket.sendall(sent)
    assert client.receive("error")["code"] == code


def test_a_voice_that_is_not_there_is_listed_in_activity(box, client):
    client.send("synthesize", text="Hi", voice={"name": "gone"})
    reason, row = client.receive("error")["text"], box.get("/activity")[0]
    assert (row["asked_for"], row["reason"], row["refused"]) == ("gone", reason, True)


@pytest.mark.parametrize("setting", ["upload_seconds", "wyoming_seconds", "max_body_mb"])
def test_a_connection_that_never_ends_is_ended(box, setting):
    with configured(box, **{setting: 1}), Client(box) as client:
        client.begin()
        for _ in range(3 if setting == "max_body_mb" else 0):
            client.send("audio-chunk", silence(8), **PCM)
        assert setting in client.receive("error")["text"]
    eventually(lambda: not box.get("/requests"))


def test_one_client_cannot_take_all_connections(box):
    with ExitStack() as stack:
        clients = [stack.enter_context(Client(box)) for _ in range(17)]
        assert clients[-1].receive("error")["code"] == "too_many_requests"
        for client in clients[:-1]:  # So that the next test finds them gone.
            client.socket.shutdown(socket.SHUT_WR)
            client.receive("error")


def test_a_worker_that_dies_is_reported_and_replaced(box, client, command):
    client.begin()
    eventually(lambda: [it for it in box.get("/requests") if it["state"] != "waiting"])
    box.worker("whisper-tiny").kill()
    assert client.receive("error")["code"] == "worker_died"
    with Client(box) as again:
        assert "window" in words_of(again.transcribe(command))


def test_with_keys_required_only_listed_clients_get_in(box):
    for listed, answer in (("192.168.1.20", "error"), ("127.0.0.0/8", "info")):
        with configured(box, require_keys=True, wyoming_clients=listed), Client(box) as client:
            client.send("describe")
            client.receive(answer)
    assert "wyoming_clients" in box.log
    assert "wyoming_clients" in box.get("/activity")[0]["reason"]


def test_no_address_beyond_the_home_network_gets_in():
    check_client(ip_address("192.168.1.20"), Config())
    with pytest.raises(ForbiddenError):
        check_client(ip_address("203.0.113.9"), Config(wyoming_clients=("203.0.113.9",)))


def test_home_assistant_can_find_it(tmp_path):
    speech.libraries(), speech.voice_file()
    assert namespace.run_isolated("tests.speech.test_wyoming", tmp_path) == 0


def on_a_home_network(folder):
    namespace.enter()
    ip("link add lan0 type veth peer name docker0")
    ip("link set docker0 up")
    ip("link set lan0 up")
    ip("address add 192.168.77.2/24 dev lan0")
    kind, address = "_wyoming._tcp.local.", ("192.168.77.2", 10300)

    def is_open():
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    with Daemon(folder, ROCKLING_HOST="0.0.0.0") as daemon, Zeroconf([address[0]]) as neighbour:
        speech.place(daemon)
        daemon.environment["ROCKLING_URL"] = daemon.url
        assert not is_open()
        daemon.run("import", speech.voice_file())
        found = eventually(lambda: neighbour.get_service_info(kind, f"rockling.{kind}"))
        assert (*found.parsed_addresses(), found.port) == address and is_open()
        daemon.configure(wyoming_port=0)
        eventually(lambda: not is_open())


if __name__ == "__main__":
    on_a_home_network(Path(sys.argv[1]))
