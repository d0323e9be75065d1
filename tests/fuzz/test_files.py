"""Damaged model files and damaged state."""

import asyncio
import json
import shutil
import time
from contextlib import contextmanager

import msgspec
import pytest

from appliance.board.history import History
from appliance.board.readings import Sensors
from appliance.core.home import Home
from appliance.engines.model_info import ModelInfo
from appliance.models.convert.pipeline import convert
from appliance.models.formats.registry import inspect
from appliance.models.library import Library
from appliance.store.config import Configuration
from appliance.store.database import open_database
from tests.convert.checkpoints import CONFIGS, write_checkpoint
from tests.fuzz.mutation import garbled, reshaped, spoiled_json, survives
from tests.support.npu import write_rkllm, write_tokenizer
from tests.support.tiny_models import write_embedder, write_gguf

pytestmark = pytest.mark.fuzz


@contextmanager
def replaced(path, spoil):
    sound = path.read_bytes()
    path.write_bytes(spoil(sound))
    try:
        yield
    finally:
        path.write_bytes(sound)


def inspect_and_store(path):
    info = inspect(path)
    assert msgspec.json.decode(msgspec.json.encode(info), type=ModelInfo) == info


def test_gguf_files(tmp_path):
    files = [write_gguf(tmp_path / f"{kind}.gguf", kind)[0] for kind in ("llama", "mamba")]
    files.append(write_embedder(tmp_path / "bert.gguf"))

    def attempt(chance):
        reach = chance.choice((800, 7000))
        with replaced(path := chance.choice(files), lambda data: garbled(chance, data, reach)):
            inspect_and_store(path)

    survives(attempt, 3000)


def test_an_rkllm_file_and_its_companions(tmp_path):
    model, companions = write_rkllm(tmp_path / "m.rkllm"), write_tokenizer(tmp_path)

    def attempt(chance):
        with replaced(chance.choice(companions), lambda data: spoiled_json(chance, data)):
            inspect_and_store(model)

    survives(attempt, 2000)


def spoiled_safetensors(chance, data):
    end = 8 + int.from_bytes(data[:8], "little")
    if chance.random() < 0.5:
        return garbled(chance, data, end)
    header = json.dumps(reshaped(chance, json.loads(data[8:end]))).encode()
    return len(header).to_bytes(8, "little") + header + data[end:]


def test_checkpoints(tmp_path):
    folders = [write_checkpoint(tmp_path / name, config) for name, config in CONFIGS.items()]
    spoilers = [
        *[("config.json", spoiled_json), ("tokenizer.json", spoiled_json)] * 2,
        ("model.safetensors", spoiled_safetensors),
    ]

    def attempt(chance):
        folder, (name, spoil) = chance.choice(folders), chance.choice(spoilers)
        with replaced(folder / name, lambda data: spoil(chance, data)):
            convert(folder, tmp_path / "out.gguf", "f16", lambda *_: None)
        inspect_and_store(tmp_path / "out.gguf")

    survives(attempt, 1500)


def test_the_database(daemon, tiny_file, tmp_path):
    daemon.add("m", tiny_file, max_tokens=5, stop=["x"])
    daemon.configure(allowed_hosts="one.example.org", max_tools=7)
    daemon.stop()
    path = daemon.home / "rockling.db"
    sound, (backup,) = path.read_bytes(), daemon.home.glob("backups/*")
    in_use = [at for at, byte in enumerate(sound) if byte]

    async def start():
        async with open_database(path) as database:
            await Configuration(database).load()
            await Library(database, Home(daemon.home, daemon.models)).change()

    def attempt(chance):
        at = chance.choice(in_use)
        path.write_bytes(sound[:at] + garbled(chance, sound[at:], 4))
        shutil.rmtree(daemon.home / "damaged", ignore_errors=True)
        backup.write_bytes(sound)
        asyncio.run(start())

    survives(attempt, 600)


def test_the_history_of_readings(tmp_path):
    sensors, path, now = Sensors(tmp_path), tmp_path / "history.json", int(time.time())
    readings, history = sensors.read(), History(sensors, path)
    history.add(readings, now)
    history.save()

    def attempt(chance):
        with replaced(path, lambda data: spoiled_json(chance, data)):
            history = History(sensors, path)
            history.add(readings, now + 1)
            msgspec.json.encode([history.last(span, now + 1.0) for span in ("hour", "day")])

    survives(attempt, 1000)
