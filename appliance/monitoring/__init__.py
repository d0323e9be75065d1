"""Calling for help: a device in Home Assistant by MQTT, and alerts by HTTP."""
