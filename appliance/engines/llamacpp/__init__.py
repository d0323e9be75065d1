"""GGUF models on the CPU, through llama.cpp's low-level bindings."""
