"""Which models are loaded, and whose turn it is. `manager` is the only way in."""
