"""Real checkpoints from Hugging Face, downloaded once per machine."""

from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

_COMMON = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
_FURTHER = {
    MINILM: ["modules.json", "sentence_bert_config.json", "1_Pooling/config.json"],
    MINILM_RERANKER: [],
}


def checkpoint(repository):
    files = _COMMON + _FURTHER.get(repository, ["generation_config.json"])
    try:
        folder = Path(snapshot_download(repository, allow_patterns=files, local_files_only=True))
        if all((folder / name).exists() for name in files):
            return folder
    except LocalEntryNotFoundError:
        pass
    return Path(snapshot_download(repository, allow_patterns=files))
