# 25 devices in six rooms. From a satellite with timers, Home Assistant offers 30 tools for them.
areas:
  - {id: kitchen, name: Kitchen}
  - {id: living_room, name: Living Room}
  - {id: bedroom, name: Bedroom}
  - {id: bathroom, name: Bathroom}
  - {id: office, name: Office}
  - {id: hallway, name: Hallway}

devices:
  - {id: kitchen_satellite, name: Kitchen Satellite, area: kitchen, timers: true}
  - {id: bedroom_satellite, name: Bedroom Satellite, area: bedroom, timers: true}
  - {id: office_tablet, name: Office Tablet, area: office}

entities:
  - id: light.kitchen_ceiling
    name: Kitchen Ceiling Light
    area: kitchen
    attributes: &dimmable {supported_color_modes: [brightness]}
  - {id: light.counter, name: Counter Light, area: kitchen}
  - {id: switch.coffee_maker, name: Coffee Maker, area: kitchen}
  - id: cover.kitchen_blinds
    name: Kitchen Blinds
    area: kitchen
    attributes:
      device_class: cover.CoverDeviceClass.BLIND
      supported_features: &movable
        - cover.CoverEntityFeature.OPEN
        - cover.CoverEntityFeature.CLOSE
        - cover.CoverEntityFeature.SET_POSITION
  - id: todo.shopping_list
    name: Shopping List
    area: kitchen
    attributes: {supported_features: [todo.TodoListEntityFeature.CREATE_TODO_ITEM]}

  - {id: light.living_room_ceiling, name: Living Room Ceiling Light, area: living_room, attributes: *dimmable}
  - {id: light.floor_lamp, name: Floor Lamp, area: living_room, attributes: *dimmable}
  - id: media_player.tv
    name: TV
    area: living_room
    attributes:
      device_class: media_player.MediaPlayerDeviceClass.TV
      supported_features: &player
        - media_player.MediaPlayerEntityFeature.TURN_ON
        - media_player.MediaPlayerEntityFeature.TURN_OFF
        - media_player.MediaPlayerEntityFeature.PLAY
        - media_player.MediaPlayerEntityFeature.PAUSE
        - media_player.MediaPlayerEntityFeature.NEXT_TRACK
        - media_player.MediaPlayerEntityFeature.PREVIOUS_TRACK
        - media_player.MediaPlayerEntityFeature.VOLUME_SET
        - media_player.MediaPlayerEntityFeature.VOLUME_MUTE
  - id: climate.thermostat
    name: Thermostat
    area: living_room
    state: heat
    attributes:
      current_temperature: 19
      target_temperature: 20
      supported_features: [climate.ClimateEntityFeature.TARGET_TEMPERATURE]

  - {id: light.bedroom_ceiling, name: Bedroom Ceiling Light, area: bedroom, attributes: *dimmable}
  - {id: light.bedside_lamp, name: Bedside Lamp, area: bedroom, attributes: *dimmable}
  - id: fan.bedroom
    name: Bedroom Fan
    area: bedroom
    attributes: {supported_features: [fan.FanEntityFeature.SET_SPEED]}
  - id: cover.bedroom_curtains
    name: Bedroom Curtains
    area: bedroom
    attributes: {device_class: cover.CoverDeviceClass.CURTAIN, supported_features: *movable}

  - {id: light.mirror, name: Mirror Light, area: bathroom}
  - {id: fan.extractor, name: Extractor Fan, area: bathroom}
  - {id: switch.towel_heater, name: Towel Heater, area: bathroom}
  - id: sensor.bathroom_humidity
    name: Bathroom Humidity
    area: bathroom
    state: "64"
    attributes: {device_class: sensor.SensorDeviceClass.HUMIDITY, native_unit_of_measurement: "%"}

  - {id: light.office_ceiling, name: Office Ceiling Light, area: office}
  - {id: light.desk_lamp, name: Desk Lamp, area: office, attributes: *dimmable}
  - {id: switch.printer, name: Printer, area: office}
  - id: media_player.office_speaker
    name: Office Speaker
    area: office
    attributes: {device_class: media_player.MediaPlayerDeviceClass.SPEAKER, supported_features: *player}
  - id: sensor.office_temperature
    name: Office Temperature
    area: office
    state: "23"
    attributes: {device_class: sensor.SensorDeviceClass.TEMPERATURE, native_unit_of_measurement: °C}

  - {id: light.hallway, name: Hallway Light, area: hallway}
  - {id: lock.front_door, name: Front Door, area: hallway, state: locked}
  - id: cover.garage_door
    name: Garage Door
    area: hallway
    attributes:
      device_class: cover.CoverDeviceClass.GARAGE
      supported_features: [cover.CoverEntityFeature.OPEN, cover.CoverEntityFeature.CLOSE]
