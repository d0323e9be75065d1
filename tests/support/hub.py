"""Real checkpoints from Hugging Face, downloaded once per machine."""

from contextlib import suppress
from pathlib import Path

from huggingface_hub import hf_hub_download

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
    """File by file: `snapshot_download` lists them by commit, which some mirrors cannot."""
    names = _COMMON + _FURTHER.get(repository, ["generation_config.json"])
    with suppress(FileNotFoundError):
        return _snapshot(repository, names, local_files_only=True)
    return _snapshot(repository, names)


def _snapshot(repository, names, **options):
    config, *_ = [hf_hub_download(repository, name, **options) for name in names]
    return Path(config).parent
