"""What runs a model. The daemon imports the protocol and the registry, never an engine."""
