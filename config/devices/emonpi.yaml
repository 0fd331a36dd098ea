about: OpenEnergyMonitor's emonPi and emonTx, through emonHub
topic_example: emon/emonpi/power1
meter:
  - pattern: '.+/rx/\d+/values'
    source:
      topic: "{topic}"
      power: {field: "[0]", unit: W}
  - pattern: '(?P<node>.+)/(?P<name>power|P)(?P<clamp>\d+)'
    detect: 'emon/[^/]+/(power|P)\d+'
    source: &clamp
      topic: "{node}/{name}{clamp}"
      power: {unit: W}
      energy: {topic: "{node}/E{clamp}", unit: Wh}
  - pattern: '(?P<node>.+)/E(?P<clamp>\d+)'
    defaults: {name: power}
    source: *clamp
  - pattern: '.+/power1pluspower2'
    source:
      topic: "{topic}"
      power: {unit: W}
  # A whole node means its first clamp.
  - detect: 'emon/[^/]+'
    source:
      topic: "{topic}"
      power: [{field: power1, unit: W}, {topic: "{topic}/power1", unit: W}]
      energy: [{field: E1, unit: Wh}, {topic: "{topic}/E1", unit: Wh}]
      time: {field: time}
