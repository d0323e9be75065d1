"""A Wyoming client on the package's own framing, which asks as Home Assistant does."""

import socket

from wyoming.event import Event, read_event, write_event

from tests.support.daemon import eventually

PCM = {"rate": 24_000, "width": 2, "channels": 1}


def choose_port(daemon):
    """The usual one may be another test's.

    A socket that is bound and never listens keeps the kernel from handing the port to anyone else.
    """
    daemon.wyoming_reservation = spare = socket.socket()
    spare.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    spare.bind(("127.0.0.1", 0))
    daemon.wyoming_port = spare.getsockname()[1]
    daemon.configure(wyoming_port=daemon.wyoming_port)


class Client:
    def __init__(self, daemon, host="127.0.0.1"):
        eventually(lambda: f"Wyoming answers on port {daemon.wyoming_port}" in daemon.log)
        self.socket = socket.create_connection((host, daemon.wyoming_port), 120)
        self._file = self.socket.makefile("rwb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
        self.socket.close()

    def send(self, kind, payload=None, **data):
        write_event(Event(kind, data, payload), self._file)

    def receive(self, kind):
        event = read_event(self._file)
        assert event and event.type == kind, event
        return event.data

    def until(self, kind):
        events = [read_event(self._file)]
        while events[-1].type != kind:
            assert events[-1].type != "error", events[-1]
            events.append(read_event(self._file))
        return events

    def begin(self, **wanted):
        self.send("transcribe", **{"language": "en"} | wanted)
        self.send("audio-start", **PCM)

    def play(self, samples):
        for start in range(0, len(samples), 480):
            self.send("audio-chunk", samples[start : start + 480], **PCM)

    def transcribe(self, samples, **wanted):
        self.begin(**wanted)
        self.play(samples)
        self.send("audio-stop")
        return self.receive("transcript")["text"]
