"""Rockling. Every module here is internal: the commands and HTTP routes are the interface."""

__version__ = "0.2.0"
