"""A home as text, and back. Databases become SQL, and model files the name of a seeded one.

Left out are `runtimes/` and the engines' saved states, which are binary and can be made again.
"""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.support.npu import write_rkllm, write_tokenizer
from tests.support.tiny_models import write_embedder, write_gguf, write_lora
from tests.support.tiny_vision import write_vision_model

HOMES = Path(__file__).with_name("homes")

_LEFT_OUT = ("runtimes/", "cache/states/", "daemon.lock")
_PRAGMAS = ("application_id", "user_version")
_CHECKSUM_BYTES = 8


def write_seeds(folder):
    """The model files that a recorded home may hold, by name."""
    write_gguf(folder / "tiny.gguf", context=4096)
    write_gguf(folder / "split.gguf", seed=1, shards=3)
    write_embedder(folder / "embedder.gguf")
    write_lora(folder / "lora.gguf", seed=1)
    write_vision_model(folder)
    write_rkllm(folder / "npu.rkllm")
    write_rkllm(folder / "other-chip.rkllm", "E rkllm: target_platform does not match")
    write_tokenizer(folder)
    return {path.name: path for path in sorted(folder.iterdir())}


def places(daemon, hub, server, provider):
    """What differs from run to run, by the placeholder that stands for it."""
    return {
        "@HOME@": str(daemon.home),
        "@HUB@": hub.host,
        "@SERVER@": server.url,
        "@ISSUER@": provider.issuer,
    }


def save(home, session, target, seeds, places):
    """`session` is what the owner knew and saw. It is kept beside the files."""

    def write(name, text):
        for placeholder, place in places.items():
            text = text.replace(place, placeholder)
        (target / name).write_text(text + "\n")

    files = {}
    for path in sorted(filter(Path.is_file, home.rglob("*"))):
        name, data, status = str(path.relative_to(home)), path.read_bytes(), path.stat()
        if name.startswith(_LEFT_OUT):
            continue
        entry = files[name] = {"mode": f"{status.st_mode & 0o777:o}", "mtime": status.st_mtime_ns}
        if data.startswith(b"SQLite format"):
            entry["sql"] = f"{path.stem}.sql"
            write(entry["sql"], _dump(path))
        elif data and (seed := _seed_of(data, seeds)):
            entry |= {"seed": seed, "size": len(data)}
        elif name == "loaded" or name.startswith("cache/"):
            checksum, text = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
            entry |= {"checksum": checksum.hex(), "text": text.decode()}
        else:
            entry["text"] = data.decode()
    write("files.json", json.dumps(files, indent=1))
    write("session.json", json.dumps(session, indent=1))


def rebuild(source, home, seeds, places):
    """Returns the session."""

    def read(name):
        text = (source / name).read_text()
        for placeholder, place in places.items():
            text = text.replace(placeholder, place)
        return text

    for name, entry in json.loads(read("files.json")).items():
        (path := home / name).parent.mkdir(parents=True, exist_ok=True)
        if "sql" in entry:
            with closing(sqlite3.connect(path)) as database:
                database.executescript(read(entry["sql"]))
        elif "seed" in entry:
            path.write_bytes(seeds[entry["seed"]].read_bytes()[: entry["size"]])
        else:
            path.write_bytes(bytes.fromhex(entry.get("checksum", "")) + entry["text"].encode())
        path.chmod(int(entry["mode"], 8))
        os.utime(path, ns=(entry["mtime"], entry["mtime"]))  # Or it would be inspected afresh.
    return json.loads(read("session.json"))


def _seed_of(data, seeds):
    """A download that is under way holds only the start of one."""
    return next((name for name, seed in seeds.items() if seed.read_bytes().startswith(data)), None)


def _dump(path):
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
        values = {name: database.execute(f"PRAGMA {name}").fetchone()[0] for name in _PRAGMAS}
        pragmas = [f"PRAGMA {name} = {value};" for name, value in values.items()]
        return "\n".join([*pragmas, *database.iterdump()])
