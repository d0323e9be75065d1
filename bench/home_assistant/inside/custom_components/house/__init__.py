"""Furnishes Home Assistant with the house in house.json, which /api/house reads and resets."""

import json
from pathlib import Path

from homeassistant.components.homeassistant.exposed_entities import async_expose_entity
from homeassistant.components.http import HomeAssistantView
from homeassistant.components.intent import async_register_timer_handler
from homeassistant.components.intent.const import TIMER_DATA
from homeassistant.exceptions import ConfigEntryError
from homeassistant.helpers import area_registry, device_registry, entity_registry, floor_registry
from homeassistant.helpers.entity_component import DATA_INSTANCES
from homeassistant.setup import async_setup_component

from .entities import KINDS


async def async_setup_entry(hass, entry):
    text = await hass.async_add_executor_job(Path(hass.config.path("house.json")).read_text)
    house = json.loads(text)
    areas = {area["id"]: _add_area(hass, area) for area in house["areas"]}
    devices = {device["id"]: _add_device(hass, entry, device, areas) for device in house["devices"]}
    entities = [await _add_entity(hass, entity, areas, devices) for entity in house["entities"]]
    # No timer runs out, or a command that a model put off would cut into a later sentence.
    hass.data[TIMER_DATA]._timer_finished = lambda _timer: None
    hass.http.register_view(HouseView(hass, entities, devices))
    return True


def _add_area(hass, area):
    floor_id = None
    if name := area["floor"]:
        floors = floor_registry.async_get(hass)
        floor_id = (floors.async_get_floor_by_name(name) or floors.async_create(name)).floor_id
    return area_registry.async_get(hass).async_create(area["name"], floor_id=floor_id).id


def _add_device(hass, entry, device, areas):
    registry = device_registry.async_get(hass)
    added = registry.async_get_or_create(
        config_entry_id=entry.entry_id, identifiers={("house", device["id"])}, name=device["name"]
    )
    if device["timers"]:
        async_register_timer_handler(hass, added.id, lambda _event, _timer: None)
    return registry.async_update_device(added.id, area_id=areas.get(device["area"]))


async def _add_entity(hass, description, areas, devices):
    domain = description["id"].partition(".")[0]
    if domain not in KINDS:
        raise ConfigEntryError(f"A house can have {', '.join(KINDS)}, but no {domain}")
    await async_setup_component(hass, domain, {})
    entity = KINDS[domain](description)
    await hass.data[DATA_INSTANCES][domain].async_add_entities([entity])
    device = devices.get(description["device"])
    area_id = areas.get(description["area"], device and device.area_id)
    entity_registry.async_get(hass).async_update_entity(entity.entity_id, area_id=area_id)
    async_expose_entity(hass, "conversation", entity.entity_id, True)
    return entity


class HouseView(HomeAssistantView):
    url = "/api/house"
    name = "api:house"

    def __init__(self, hass, entities, devices):
        self._hass = hass
        self._entities = entities
        self._devices = {name: device.id for name, device in devices.items()}
        self._timers = hass.data[TIMER_DATA]

    async def get(self, request):
        states = {"timers": {"state": str(len(self._timers.timers))}}
        for entity in self._entities:
            state = self._hass.states.get(entity.entity_id)
            states[entity.entity_id] = {"state": state.state, "attributes": state.attributes}
        return self.json({"states": states, "devices": self._devices})

    async def post(self, request):
        """Puts everything back as it was furnished, but for the states in the body."""
        setup = await request.json()
        for timer in list(self._timers.timers):
            await self._timers.async_cancel_timer(timer)
        for entity in self._entities:
            entity.reset(**setup.get(entity.entity_id, {}))
            entity.async_write_ha_state()
        return await self.get(request)
