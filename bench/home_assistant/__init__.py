"""A real Home Assistant. What is in `inside` runs in its Python, not in ours."""
