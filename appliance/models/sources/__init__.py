"""Where models come from: what an address means, and which files it stands for."""
