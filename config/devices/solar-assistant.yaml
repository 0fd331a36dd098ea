about: SolarAssistant. Its energy totals start again every so often, so only power is read
topic_example: solar_assistant/inverter_1/load_power/state
meter:
  - pattern: '(?P<value>.+/load_power)(/state)?'
    detect: '.+/(total|inverter_\d+)/load_power/state'
    source: &load {topic: "{value}/state", role: load, power: {unit: W}}
  - pattern: '(?P<value>.+/grid_power)(/state)?'
    source: {<<: *load, role: grid}
  - pattern: '(?P<value>.+/pv_power)(/state)?'
    source: {<<: *load, role: solar}
  - pattern: '(?P<value>.+/battery_power)(/state)?'
    source: {<<: *load, role: battery, power: {unit: W, scale: -1}}  # positive while charging
  - pattern: '(?P<base>[^/]+)(/(?P<inverter>total|inverter_\d+))?'
    defaults: {inverter: inverter_1}
    source: {<<: *load, topic: "{base}/{inverter}/load_power/state"}
