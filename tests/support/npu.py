"""A daemon on a pretended RK3588, with the C stand-ins for Rockchip's libraries, and its models.

    with Board(folder, "1.3.0") as board:
        board.text(board.add_npu("m"), "say:Hello;") == "Hello"

stand_ins/rkllm.c lists the habits that a model file can have, and the cues that a prompt can give.
"""

import atexit
import functools
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.daemon import Daemon, eventually
from tests.support.tiny_models import BYTE_TOKENS, CHATML

LAYOUTS = ("1.2.3", "1.3.0", "1.3.1")
MAGIC = bytes.fromhex("daeeb33603000000")
WORDS = [*BYTE_TOKENS, "yes", "no"]
CONTROLS = [
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
    *("<|vision_start|>", "<|vision_end|>", "<|image_pad|>"),
]


@functools.cache
def stand_in(version, compiler="cc"):
    """The library that calls itself RKLLM `version`, or the one for "rknn"."""
    folder = Path(tempfile.mkdtemp(prefix="stand-in-"))
    atexit.register(shutil.rmtree, folder)
    name = "rknn" if version == "rknn" else "rkllm"
    layout = version.replace(".", "")[:3]
    source, library = (
        Path(__file__).with_name("stand_ins") / f"{name}.c",
        folder / f"lib{name}rt.so",
    )
    flags = ["-shared", "-fPIC", "-pthread", f'-DVERSION="{version}"', f"-DLAYOUT={layout}"]
    subprocess.run([compiler, *flags, source, "-o", library], check=True)
    return library


def write_rkllm(path, complaint="", size=1_100_000, **habits):
    """With a `complaint`, loading prints it and fails."""
    line = "".join(f" {name}={int(value)}" for name, value in habits.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    content = MAGIC + f"{line}\n{complaint}".encode()
    path.write_bytes(content.ljust(size, b"\0") + b"rkllm-toolkit version: 1.2.1")
    return path


def write_tokenizer(folder, template=CHATML, architecture="qwen3"):
    """Every byte is a token, whose id is its value."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    files = {
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [
                {"id": token, "content": text, "special": True, **flags}
                for token, text in enumerate(CONTROLS, len(WORDS))
            ],
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
            "model": {"type": "BPE", "vocab": {w: n for n, w in enumerate(WORDS)}, "merges": []},
        },
        "tokenizer_config.json": {"chat_template": template, "eos_token": "<|im_end|>"},
        "generation_config.json": {"eos_token_id": [len(WORDS)]},
        "config.json": {
            "model_type": architecture,
            "hidden_size": 64,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return [folder / name for name in files]


class Board(Daemon):
    def __init__(self, folder, *libraries, soc="rk3588", **variables):
        tree = folder / "root/proc/device-tree"
        tree.mkdir(parents=True)
        (tree / "compatible").write_text(f"acme,board\0rockchip,{soc}\0")
        variables |= {"ROCKLING_SYSROOT": folder / "root", "STAND_IN_DEVICE": folder / "device"}
        super().__init__(folder, **variables)
        self._originals, self._device = folder / "originals", folder / "device"
        for library in libraries:
            self.place(library)

    def __exit__(self, *error):
        super().__exit__(*error)
        assert "VIOLATION" not in self.log, self.log

    def place(self, version):
        """Where `rockling engine install` would, without the cost of the command line."""
        name = "rknn/librknnrt.so" if version == "rknn" else f"rkllm/{version}/librkllmrt.so"
        target = self.home / "runtimes" / name
        target.parent.mkdir(parents=True)
        shutil.copy(stand_in(version), target)

    def add_npu(self, name, complaint="", *, tokenizer=True, encoder=None, habits=None, **settings):
        """One whose name begins with qwen3.5 has that architecture."""
        folder = self._originals / name
        files = [write_rkllm(folder / f"{name}.rkllm", complaint, **habits or {})]
        if tokenizer:
            architecture = "qwen3_5" if name.startswith("qwen3.5") else "qwen3"
            files += write_tokenizer(folder, architecture=architecture)
        if encoder:
            files.append(folder / "vision.rknn")
            files[-1].write_bytes(b"RKNN " + encoder.encode())
        return self.add_files(name, files, **settings)

    def add_files(self, name, paths, **settings):
        self.send("/imports", paths, name=name)
        self.set(name, **settings)
        return name

    def send(self, route, paths, **body):
        files = [{"name": path.name, "size": path.stat().st_size} for path in paths]
        announced = self.admin.post(route, json={**body, "files": files}).raise_for_status().json()
        content = b"".join(path.read_bytes() for path in paths)
        self.admin.put(f"/downloads/{announced['id']}/content", content=content)
        download = self.ended(announced["id"])
        assert download["state"] == "done", download

    def chat(self, model, content, **fields):
        messages = [{"role": "user", "content": content}]
        body = {"model": model, "messages": messages, "temperature": 0, "max_tokens": 12} | fields
        return self.http.post("/v1/chat/completions", json=body)

    def reply(self, model, content, **fields):
        response = self.chat(model, content, **fields)
        assert response.is_success, response.text
        return response.json()["choices"][0]["message"]["content"]

    def logs(self, text):
        return eventually(lambda: text in self.log, 20)

    def noted(self, text):
        """Whether a stand-in has written `text` down, as the cue "!show" makes it do."""
        return text in self._device.read_text(errors="replace")

    def tokens_read(self):
        """In all runs so far, by the stand-in's own count."""
        notes = self._device.read_bytes() if self._device.exists() else b""
        return sum(map(int, re.findall(rb"^read (\d+)$", notes, re.MULTILINE)))

    def unload_all(self):
        for name in self.loaded():
            self.admin.delete(f"/loaded/{name}")
        eventually(lambda: not self.loaded())
