about: OpenEnergyMonitor's emonPi and emonTx, through emonHub
topic_example: emon/emonpi/power1
meter:
  # Bare lists, laid out as emonHub's standard node ids are. Newer firmware starts with a
  # message count and voltages.
  - pattern: '.+/rx/5/values'
    source:
      topic: "{topic}"
      power: {field: "(length(@) < `13` && @[0]) || (length(@) == `15` && @[1])", unit: W}
  - pattern: '.+/rx/([6-9]|1[0-4])/values'
    source: {topic: "{topic}", power: {field: "[0]", unit: W}}
  - pattern: '.+/rx/1[5-8]/values'
    source: {topic: "{topic}", power: {field: "[2]", unit: W}}
  - pattern: '.+/rx/2[78]/values'
    source: {topic: "{topic}", power: {field: "[4]", unit: W}}
  - pattern: '.+/rx/[^/]+/values'
    requires: [power]
    source: {topic: "{topic}", power: {field: "[0]"}}
  - pattern: '.+/(power\d+(pluspower2)?|P\d+)'
    detect: 'emon/[^/]+/(power|P)\d+'
    source:
      topic: "{topic}"
      power: {unit: W}
  - pattern: '(?P<node>.+)/E(?P<clamp>\d+)'
    detect: 'emon/[^/]+/E\d+'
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
