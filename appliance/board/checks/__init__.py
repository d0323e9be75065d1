"""One file for each thing that can be wrong. Its `check` gives None where it does not apply."""
