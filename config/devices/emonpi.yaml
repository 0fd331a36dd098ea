about: OpenEnergyMonitor's emonPi and emonTx, through emonHub
topic_example: emon/emonpi/power1
meter:
  - pattern: '.+/rx/\d+/values'
    source:
      topic: "{topic}"
      power: {field: "[0]", unit: W}
  - pattern: '.+/(power\d+(pluspower2)?|P\d+)'
    detect: 'emon/[^/]+/(power|P)\d+'
    source:
      topic: "{topic}"
      power: {unit: W}
  # This counter may run backwards during export, so it is read only when the topic names it.
  - pattern: '(?P<node>.+)/E(?P<clamp>\d+)'
    source:
      topic: "{topic}"
      power: [{topic: "{node}/power{clamp}", unit: W}, {topic: "{node}/P{clamp}", unit: W}]
      energy: {unit: Wh}
  # A whole node means its first clamp.
  - detect: 'emon/[^/]+'
    source:
      topic: "{topic}"
      power: [{field: power1, unit: W}, {topic: "{topic}/power1", unit: W}]
      time: {field: time}
