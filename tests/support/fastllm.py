"""fastllm's real library, fetched once per machine, and tiny checkpoints for it."""

import functools
import platform
import shutil

import pytest

from appliance.engines.fastllm.install import VERSION
from scripts.llama_cpp_build import CACHE
from tests.convert import checkpoints
from tests.convert.checkpoints import CONFIGS, write_json, write_safetensors
from tests.support.runtimes import installed
from tests.support.tiny_models import CHATML, CONTROL_TOKENS, TOKENS

WIDTH = 128


@functools.cache
def library():
    if platform.machine() != "x86_64":
        pytest.skip("fastllm has no wheel for this machine, and compiling it takes too long")
    home = CACHE / f"fastllm-{VERSION}"
    return installed("fastllm", home, "runtimes/fastllm/libfastllm_tools.so")


def place(daemon):
    """Where `rockling engine install` would, without the cost of the command line."""
    shutil.copytree(library().parent, daemon.home / "runtimes/fastllm")


def write_checkpoint(folder, variant="llama", *, shards=1, **changes):
    """Write a chat model and return its files. Greedy decoding never picks a control token."""
    config = CONFIGS[variant] | {"hidden_size": WIDTH, "intermediate_size": WIDTH} | changes
    weights = checkpoints.weights_for(config)
    output = weights.get("lm_head.weight", weights["model.embed_tokens.weight"])
    output[len(TOKENS) - len(CONTROL_TOKENS) :] = 0
    tokenizer = checkpoints.byte_level_tokenizer(decoder=checkpoints.GPT2_SPLITTING)
    checkpoints.write_checkpoint(
        folder, config, weights=weights, tokenizer=tokenizer, dtype="BF16", shards=shards
    )
    write_json(
        folder / "tokenizer_config.json", {"chat_template": CHATML, "eos_token": "<|im_end|>"}
    )
    return sorted(folder.iterdir())


def write_lora(folder, *, width=WIDTH, **changes):
    """Write a PEFT adapter, strong enough to change what the model says, and return its files."""
    folder.mkdir()
    module = "base_model.model.model.layers.0.mlp.down_proj"
    shapes = {f"{module}.lora_A.weight": (4, width), f"{module}.lora_B.weight": (width, 4)}
    weights = checkpoints.seeded_weights(shapes)
    write_safetensors(folder / "adapter_model.safetensors", weights, "F32")
    write_json(folder / "adapter_config.json", {"r": 4, "lora_alpha": 16} | changes)
    return sorted(folder.iterdir())


def add(board, name, files, precision="float16", **settings):
    board.send("/imports", files, name=name, engine="fastllm", quant=precision)
    board.set(name, threads=1, **settings)
    return name
