"""llama.cpp with a ggml back end that the owner has added, such as ggml-rocket for the NPU."""
