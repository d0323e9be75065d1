"""Devices that do at once what they are told. Home Assistant writes their states after a call."""

import re
from functools import reduce
from importlib import import_module
from operator import or_

from homeassistant.components.binary_sensor import BinarySensorEntity
from homeassistant.components.climate import ClimateEntity
from homeassistant.components.cover import CoverEntity
from homeassistant.components.fan import FanEntity, FanEntityFeature
from homeassistant.components.light import LightEntity
from homeassistant.components.lock import LockEntity
from homeassistant.components.media_player import MediaPlayerEntity
from homeassistant.components.sensor import SensorEntity
from homeassistant.components.switch import SwitchEntity
from homeassistant.components.todo import TodoListEntity
from homeassistant.components.vacuum import StateVacuumEntity
from homeassistant.components.valve import ValveEntity


def _resolved(value):
    """A house names constants as `cover.CoverDeviceClass.GARAGE`."""
    if isinstance(value, list):
        return [_resolved(item) for item in value]
    if named := re.fullmatch(r"([a-z_]+)\.([A-Z]\w+)\.(\w+)", str(value)):
        domain, enumeration, member = named.groups()
        return getattr(import_module(f"homeassistant.components.{domain}"), enumeration)[member]
    return value


def _sets(**values):
    async def action(self, **_):
        self.set(**values)

    return action


class Device:
    defaults = {}

    def __init__(self, description):
        self.entity_id = self._attr_unique_id = description["id"]
        self._attr_name = description["name"]
        self._first_state = description["state"]
        self._first = {name: _resolved(value) for name, value in description["attributes"].items()}
        if features := self._first.pop("supported_features", None):
            self._attr_supported_features = reduce(or_, features)
        self.reset()

    def reset(self, state=None, attributes=None):
        """A state outweighs the attributes that the house was furnished with."""
        self.set(**self.defaults | self._first)
        self.enter(self._first_state if state is None else state)
        self.set(**attributes or {})

    def set(self, **values):
        for name, value in values.items():
            setattr(self, f"_attr_{name}", value)

    def enter(self, state):
        self.set(is_on=state in ("on", True))


class BinarySensor(Device, BinarySensorEntity):
    pass


class Sensor(Device, SensorEntity):
    def enter(self, state):
        if state is not None:
            self.set(native_value=state)


class Switch(Device, SwitchEntity):
    async_turn_on = _sets(is_on=True)
    async_turn_off = _sets(is_on=False)


class Light(Device, LightEntity):
    defaults = {"supported_color_modes": ["onoff"], "brightness": 255, "rgbw_color": None}
    async_turn_off = _sets(is_on=False)

    @property
    def color_mode(self):
        return self._attr_supported_color_modes[0]

    async def async_turn_on(self, **values):
        self.set(is_on=True, **values)


class Fan(Device, FanEntity):
    async_turn_off = _sets(percentage=0)

    @property
    def supported_features(self):
        return self._attr_supported_features | FanEntityFeature.TURN_ON | FanEntityFeature.TURN_OFF

    def enter(self, state):
        self.set(percentage=100 if state in ("on", True) else 0)

    async def async_turn_on(self, percentage=None, preset_mode=None):
        self.set(percentage=percentage or 100)

    async def async_set_percentage(self, percentage):
        self.set(percentage=percentage)


class Opening(Device):
    """What a cover and a valve have in common."""

    def enter(self, state):
        self.set(current_position=100 if state == "open" else 0)

    @property
    def position(self):
        return self._attr_current_position

    @property
    def is_closed(self):
        return self.position == 0

    async def move(self, position):
        self.set(current_position=position)


class Cover(Opening, CoverEntity):
    current_cover_position = Opening.position
    async_open_cover = _sets(current_position=100)
    async_close_cover = _sets(current_position=0)
    async_set_cover_position = Opening.move


class Valve(Opening, ValveEntity):
    defaults = {"reports_position": False}
    current_valve_position = Opening.position
    async_open_valve = _sets(current_position=100)
    async_close_valve = _sets(current_position=0)
    async_set_valve_position = Opening.move


class Lock(Device, LockEntity):
    async_lock = _sets(is_locked=True)
    async_unlock = _sets(is_locked=False)

    def enter(self, state):
        self.set(is_locked=state == "locked")


class MediaPlayer(Device, MediaPlayerEntity):
    defaults = {"volume_level": 0.5, "is_volume_muted": False, "media_track": 1}
    async_turn_on = async_media_stop = _sets(state="idle")
    async_turn_off = _sets(state="off")
    async_media_play = _sets(state="playing")
    async_media_pause = _sets(state="paused")

    def enter(self, state):
        self.set(state=state or "off")

    async def async_set_volume_level(self, volume):
        self.set(volume_level=volume)

    async def async_mute_volume(self, mute):
        self.set(is_volume_muted=mute)

    async def async_media_next_track(self):
        self.set(media_track=self.media_track + 1)

    async def async_media_previous_track(self):
        self.set(media_track=self.media_track - 1)


class Vacuum(Device, StateVacuumEntity):
    async_start = _sets(activity="cleaning")
    async_pause = _sets(activity="paused")
    async_stop = _sets(activity="idle")
    async_return_to_base = _sets(activity="returning")

    def enter(self, state):
        self.set(activity=state or "docked")


class Climate(Device, ClimateEntity):
    defaults = {
        "native_temperature_unit": "°C",
        "hvac_modes": ["off", "heat"],
        "fan_modes": [],
        "fan_mode": None,
        "target_temperature_low": None,
        "target_temperature_high": None,
    }

    def enter(self, state):
        self.set(hvac_mode=state or "off")

    async def async_set_hvac_mode(self, hvac_mode):
        self.set(hvac_mode=hvac_mode)

    async def async_set_temperature(self, temperature, **_):
        self.set(target_temperature=temperature)


class TodoList(Device, TodoListEntity):
    def enter(self, state):
        self.set(todo_items=[])

    async def async_create_todo_item(self, item):
        self.set(todo_items=[*self.todo_items, item])
        # Its intents go round the service call, after which the state would be written.
        self.async_write_ha_state()


KINDS = {
    "binary_sensor": BinarySensor,
    "climate": Climate,
    "cover": Cover,
    "fan": Fan,
    "light": Light,
    "lock": Lock,
    "media_player": MediaPlayer,
    "sensor": Sensor,
    "switch": Switch,
    "todo": TodoList,
    "vacuum": Vacuum,
    "valve": Valve,
}
