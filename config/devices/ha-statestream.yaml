about: Any Home Assistant sensor through MQTT Statestream, with publish_attributes for its unit
topic_example: ha/sensor/house_power/state
meter:
  - pattern: &entity '(?P<entity>.+?)(/state|/unit_of_measurement|/\+)?'
    detect: '.+/sensor/[^/]+/unit_of_measurement'
    source:
      topic: "{entity}/state"
      # The unit tells which of these the entity is.
      power: &state {unit_topic: "{entity}/unit_of_measurement"}
      energy: *state
      on_change: true
weather:
  - pattern: *entity
    detect: '.+/sensor/[^/]*out[^/]*/unit_of_measurement'
    source:
      topic: "{entity}/state"
      temperature: *state
      humidity: *state
      wind: *state
      on_change: true
