"""How a model gets into the library, whether it is pulled from a source or sent by the owner."""
