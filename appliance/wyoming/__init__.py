"""The Wyoming protocol, through which Home Assistant has Rockling hear and speak."""
