"""Safetensors checkpoints and .flm files on the CPU, through fastllm's C functions."""
