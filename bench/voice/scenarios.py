"""Each gives its figures by their labels."""

import io
import itertools
import re
import secrets
import threading
import time
import wave
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np

from bench import prompts
from bench.client import Endpoint
from bench.errors import BenchError
from bench.processes import MB
from bench.servers.base import loopback
from bench.servers.rockling import Rockling
from bench.voice.client import SILENCE_SECONDS, hear, speak
from bench.voice.clips import Clip, names_in, word_errors, words_of
from bench.voice.servers import Ports

Figures = dict[str, float]

_REPLY = "The kitchen light is on. It is 21.5 degrees in the living room."
# For the last server's threads to fall asleep, and for a document to get under way again.
_REST_SECONDS = 0.5
# At 8 bits, an hour of it just fits into a request.
_LONG_RATE = 8000


def errors(ports: Ports, clips: list[Clip]) -> Figures:
    words = sum(len(words_of(clip.text)) for clip in clips)
    return {
        f"Word errors in {words}{label}": sum(
            word_errors(clip.text, hear(ports.hearing, clip, names, paced=False)[0])
            for clip in clips
        )
        for label, names in (("", []), (", with the names sent", names_in(clips)))
    }


def waits(servers: dict[str, Ports], clips: list[Clip], label: str = "") -> dict[str, Figures]:
    """By server."""
    spoken = [clip for clip in clips if clip.text]
    heard = _in_turns(servers, spoken, lambda it, clip: hear(it.hearing, clip, [], paced=True)[1])
    first_audio = _in_turns(servers, spoken, lambda it, _: speak(it.speaking, _REPLY)[1])
    return {
        name: {
            f"End of speech to transcript{label}, ms": 1000 * (SILENCE_SECONDS + heard[name]),
            f"Of that, after Home Assistant's silence{label}, ms": 1000 * heard[name],
            f"Text to first audio{label}, ms": 1000 * first_audio[name],
        }
        for name in servers
    }


def _in_turns(
    servers: dict[str, Ports], clips: list[Clip], measure: Callable[[Ports, Clip], float]
) -> dict[str, float]:
    """Each server's median. A machine's speed drifts by more than they may differ."""
    samples = defaultdict(list)
    for clip, (name, ports) in itertools.product(clips, servers.items()):
        time.sleep(_REST_SECONDS)
        samples[name].append(measure(ports, clip))
    return {name: median(each) for name, each in samples.items()}


@contextmanager
def documents(endpoint: Endpoint) -> Iterator[None]:
    """One after another, each new to the prompt cache."""
    is_over, seed = threading.Event(), secrets.token_hex(4)

    def file_papers() -> None:
        for number in itertools.takewhile(lambda _: not is_over.is_set(), itertools.count()):
            endpoint.ask(prompts.document(f"{seed}/{number}"), 16)

    endpoint.ask(prompts.GREETING, 1)
    with ThreadPoolExecutor(1) as pool:
        filing = pool.submit(file_papers)
        time.sleep(0.5)
        try:
            yield
        finally:
            is_over.set()
        filing.result()


def peak_memory(rockling: Rockling, clips: list[Clip]) -> Figures:
    """Of the daemon and the recogniser, from a fresh start. A command comes each minute."""
    figures = {}
    for minutes in (10, 60):
        for name in ("bench", "ear", "mouth"):
            rockling.call("stop", name)
        rockling.restart()
        url, file = f"{rockling.url}/v1/audio/transcriptions", _recording(clips, minutes)
        response = loopback.post(url, files={"file": file}, data={"language": "en"}, timeout=3600)
        if not response.is_success:
            raise BenchError(response.text)
        family = [rockling.process, *rockling.process.children()]
        statuses = "".join(Path(f"/proc/{it.pid}/status").read_text() for it in family)
        peak = 1024 * sum(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses)))
        figures[f"Peak memory for {minutes} minutes, MB"] = peak / MB
    return figures


def _recording(clips: list[Clip], minutes: int) -> bytes:
    with wave.open(written := io.BytesIO(), "wb") as file:
        file.setparams((1, 1, _LONG_RATE, 0, "NONE", ""))
        for clip in itertools.islice(itertools.cycle(clips), minutes):
            values = np.frombuffer(clip.samples, "<i2")
            places = np.arange(60 * _LONG_RATE) * clip.rate / _LONG_RATE
            minute = np.interp(places, np.arange(len(values)), values, right=0)
            file.writeframes((minute // 256 + 128).astype(np.uint8).tobytes())
    return written.getvalue()
