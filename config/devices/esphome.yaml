about: An ESPHome sensor. Its messages carry no unit, so the config must
topic_example: meter/sensor/house_power/state
meter:
  - pattern: &sensor '(?P<node>.+)/sensor/[^/]+/state|.+'
    detect: '[^/]+/sensor/(?!.*(factor|apparent|reactive))[^/]*(power|energy)[^/]*/state'
    source:
      topic: "{topic}"
      power: {}
      energy: {}
      availability: &online {topic: "{node}/status"}
weather:
  - pattern: *sensor
    detect: '[^/]+/sensor/[^/]*out(?!let|put)[^/]*temp[^/]*/state'
    source:
      topic: "{topic}"
      temperature: {}
      availability: *online
