about: A Zigbee2MQTT meter, clamp or outdoor sensor
topic_example: zigbee2mqtt/Main meter
meter:
  - pattern: &device '(?P<bridge>[^/]+)/.+|.+'
    detect: 'zigbee2mqtt/(?!bridge/).+(?<!/set)(?<!/get)'
    source:
      topic: "{topic}"
      power:
        # Beside this, `power` is only the first phase.
        - {field: total_power, unit: W}
        - {field: power, unit: W, negative_when: "energy_flow == 'producing'"}
        - {field: power_a, unit: W, negative_when: "energy_flow_a == 'producing'"}
      energy: [{field: energy, unit: kWh}, {field: energy_a, unit: kWh}]
      energy_export:
        - {field: produced_energy, unit: kWh}
        - {field: energy_produced, unit: kWh}
        - {field: energy_produced_a, unit: kWh}
      time: {field: last_seen}
      partial: true
      on_change: true
      # The bridge notices a dead device only if its availability feature is on.
      timeout_s: 3900
      availability: &online [{topic: "{bridge}/bridge/state"}, {topic: "{topic}/availability"}]
weather:
  - pattern: *device
    detect: 'zigbee2mqtt/(?i:.*(out|garden|garten|aussen|außen|buiten|ext|balcon|terra|weather).*)'
    source:
      topic: "{topic}"
      temperature: {field: temperature, unit: C}
      humidity: {field: humidity}
      time: {field: last_seen}
      partial: true
      on_change: true
      availability: *online
