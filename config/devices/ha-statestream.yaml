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
      # Without this, the silence of a stopped Home Assistant would read as no change.
      availability: &online {topic: homeassistant/status}
weather:
  - pattern: *entity
    detect: '.+/sensor/[^/]*(out(?!let|put)|garden|aussen|buiten|weather)[^/]*/unit_of_measurement'
    source:
      topic: "{entity}/state"
      temperature: *state
      humidity: *state
      wind: *state
      irradiance: *state
      on_change: true
      availability: *online
