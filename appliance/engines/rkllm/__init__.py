"""RKLLM files on the Rockchip NPU, through the vendor's runtime."""
