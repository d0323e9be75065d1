"""Timed Wyoming requests, made as Home Assistant makes them."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from wyoming.event import Event, read_event, write_event

from bench.errors import BenchError
from bench.voice.clips import Clip

# What Home Assistant waits out before it says that the speaker has finished.
SILENCE_SECONDS = 0.7

_CHUNK_SECONDS = 0.01


def hear(port: int, clip: Clip, names: list[str], *, paced: bool) -> tuple[str, float]:
    """The text, and the seconds that it took after that silence."""
    pcm = {"rate": clip.rate, "width": 2, "channels": 1}
    samples = clip.until(SILENCE_SECONDS) if paced else clip.samples
    size = 2 * int(_CHUNK_SECONDS * clip.rate)
    with _connection(port) as stream:
        write_event(Event("transcribe", {"language": "en", "transcript_names": names}), stream)
        write_event(Event("audio-start", pcm), stream)
        began = time.perf_counter()
        for start in range(0, len(samples), size):
            if paced:
                time.sleep(max(0, began + (start + size) / 2 / clip.rate - time.perf_counter()))
            write_event(Event("audio-chunk", pcm, samples[start : start + size]), stream)
        write_event(Event("audio-stop"), stream)
        stopped = time.perf_counter()
        text = next(it for it in _events(stream) if it.type == "transcript").data["text"]
        return text, time.perf_counter() - stopped


def speak(port: int, text: str) -> tuple[Clip, float]:
    """The sound, and the seconds until its first part."""
    with _connection(port) as stream:
        began, first, samples = time.perf_counter(), 0.0, b""
        for kind in ("synthesize-start", "synthesize-chunk", "synthesize", "synthesize-stop"):
            write_event(Event(kind, {"text": text}), stream)
        for event in _events(stream):
            if event.type == "synthesize-stopped":
                break
            if event.type == "audio-chunk":
                first, rate = first or time.perf_counter() - began, event.data["rate"]
                samples += event.payload or b""
    if not samples:
        raise BenchError("the server spoke no sound")
    return Clip(text, rate, samples), first


@contextmanager
def _connection(port: int) -> Iterator[BinaryIO]:
    with socket.create_connection(("127.0.0.1", port), 300) as line, line.makefile("rwb") as file:
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield cast(BinaryIO, file)


def _events(stream: BinaryIO) -> Iterator[Event]:
    while (event := read_event(stream)) and event.type != "error":
        yield event
    raise BenchError(event.data["text"] if event else "the server hung up")
