"""The settings that Ollama has under other names."""

OLLAMA_NAMES = {
    "num_ctx": "context",
    "num_predict": "max_tokens",
    "num_thread": "threads",
    "num_batch": "batch_size",
    "num_gpu": "gpu_layers",
    "use_mmap": "mmap",
    "use_mlock": "mlock",
}
