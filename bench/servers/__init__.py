"""The servers under measurement: how each is obtained, given the model and started."""
