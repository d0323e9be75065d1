"""Real checkpoints from Hugging Face, downloaded once per machine."""

from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"

_FILES = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json",
          "tokenizer_config.json"]  # fmt: skip


def checkpoint(repository):
    try:
        folder = Path(snapshot_download(repository, allow_patterns=_FILES, local_files_only=True))
        if all((folder / name).exists() for name in _FILES):
            return folder
    except LocalEntryNotFoundError:
        pass
    return Path(snapshot_download(repository, allow_patterns=_FILES))
