"""States that a model has computed, kept in memory and on disk for the prompts that begin alike."""
