"""RKLLM files on the Rockchip NPU, through the vendor's runtime."""

# In tokens. The runtime returns the logits of every one, at 0.6 MB each for Qwen.
RERANK_WINDOW = 1024
