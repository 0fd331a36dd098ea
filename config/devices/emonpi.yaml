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
  - pattern: '(?P<node>.+)/E(?P<clamp>\d+)'
    source:
      topic: "{topic}"
      power: [{topic: "{node}/power{clamp}", unit: W}, {topic: "{node}/P{clamp}", unit: W}]
      energy: {unit: Wh}
  # A whole node means its first clamp.
  - pattern: '(?P<node>.+?)(/\+)?'
    detect: 'emon/[^/]+'
    source:
      topic: "{node}"
      power:
        - {field: power1, unit: W}
        - {field: P1, unit: W}
        - {topic: "{node}/power1", unit: W}
        - {topic: "{node}/P1", unit: W}
      energy: [{field: E1, unit: Wh}, {topic: "{node}/E1", unit: Wh}]
      time: {field: time}
