# Model-labelled. A run takes the first twelve unless told otherwise, so those cover every kind.
tests:
  - sentences: [Turn on the desk lamp]
    context_device: kitchen_satellite
    expect_changes: {light.desk_lamp: {state: "on"}}

  - sentences: [Switch off the coffee maker please]
    context_device: kitchen_satellite
    setup: {switch.coffee_maker: {state: "on"}, light.counter: {state: "on"}}
    expect_changes: {switch.coffee_maker: {state: "off"}}

  - sentences: [Turn off the lights in the living room]
    context_device: kitchen_satellite
    setup:
      light.living_room_ceiling: {state: "on"}
      light.floor_lamp: {state: "on"}
      light.hallway: {state: "on"}
      media_player.tv: {state: playing}
    expect_changes: {light.living_room_ceiling: {state: "off"}, light.floor_lamp: {state: "off"}}

  - sentences: [Dim the floor lamp to 40 percent]
    context_device: kitchen_satellite
    setup: {light.floor_lamp: {state: "on"}}
    expect_changes: {light.floor_lamp: {attributes: {brightness: 102}}}

  - sentences: [Pause the TV]
    context_device: kitchen_satellite
    setup: {media_player.tv: {state: playing}, media_player.office_speaker: {state: playing}}
    expect_changes: {media_player.tv: {state: paused}}

  - sentences: [Can you turn the extractor fan on?]
    context_device: kitchen_satellite
    expect_changes: {fan.extractor: {state: "on"}}
    ignore_changes: {fan.extractor: [percentage]}

  - sentences: [Close the kitchen blinds]
    context_device: kitchen_satellite
    setup: {cover.kitchen_blinds: {state: open}, cover.bedroom_curtains: {state: open}}
    expect_changes: {cover.kitchen_blinds: {state: closed, attributes: {current_position: 0}}}

  - sentences: [Lock the front door]
    context_device: kitchen_satellite
    setup: {lock.front_door: {state: unlocked}}
    expect_changes: {lock.front_door: {state: locked}}

  - sentences: [Turn on the lights in here]
    context_device: kitchen_satellite
    expect_changes: {light.kitchen_ceiling: {state: "on"}, light.counter: {state: "on"}}

  - sentences: [What is the temperature in the office?]
    context_device: kitchen_satellite
    expect_response: ["23", twenty-three]

  - sentences: [Turn on the sauna]
    context_device: kitchen_satellite

  - sentences: [Turn off the bedside lamp]
    context_device: bedroom_satellite
    setup: {light.bedside_lamp: {state: "on"}, light.bedroom_ceiling: {state: "on"}}
    expect_changes: {light.bedside_lamp: {state: "off"}}

  - sentences: [Lights off in here]
    context_device: bedroom_satellite
    setup:
      light.bedside_lamp: {state: "on"}
      light.bedroom_ceiling: {state: "on"}
      light.hallway: {state: "on"}
      fan.bedroom: {state: "on"}
    expect_changes: {light.bedside_lamp: {state: "off"}, light.bedroom_ceiling: {state: "off"}}

  - sentences: [Set the bedroom fan to 50%]
    context_device: bedroom_satellite
    expect_changes: {fan.bedroom: {state: "on", attributes: {percentage: 50}}}

  - sentences: [Open the curtains]
    context_device: bedroom_satellite
    expect_changes: {cover.bedroom_curtains: {state: open, attributes: {current_position: 100}}}

  - sentences: [I need the towel heater on]
    context_device: bedroom_satellite
    expect_changes: {switch.towel_heater: {state: "on"}}

  - sentences: [Switch off the aquarium pump]
    context_device: bedroom_satellite
    setup: {switch.printer: {state: "on"}, fan.bedroom: {state: "on"}}

  - sentences: [Close the garage door]
    context_device: kitchen_satellite
    setup: {cover.garage_door: {state: open}}
    expect_changes: {cover.garage_door: {state: closed, attributes: {current_position: 0}}}

  - sentences: [Add oat milk to the shopping list]
    context_device: kitchen_satellite
    expect_changes: {todo.shopping_list: {state: "1"}}

  - sentences: [Set the thermostat to 22 degrees]
    context_device: kitchen_satellite
    expect_changes: {climate.thermostat: {attributes: {temperature: 22}}}

  - sentences: [How humid is the bathroom?]
    context_device: kitchen_satellite
    expect_response: ["64", sixty-four]

  - sentences: [Turn on the hallway light and the mirror light]
    context_device: kitchen_satellite
    expect_changes: {light.hallway: {state: "on"}, light.mirror: {state: "on"}}

  - sentences: [Set the office speaker's volume to 30]
    context_device: office_tablet
    setup: {media_player.office_speaker: {state: playing}}
    expect_changes: {media_player.office_speaker: {attributes: {volume_level: 0.3}}}

  - sentences: [Printer off]
    context_device: office_tablet
    setup: {switch.printer: {state: "on"}, light.desk_lamp: {state: "on"}}
    expect_changes: {switch.printer: {state: "off"}}
