"""One model on several boards, through llama.cpp's RPC back end."""
