"""All that Rockling knows of Home Assistant's requests. `assist.py` is the way in."""
