about: Hildebrand Glow in-home display, by local MQTT
topic_example: glow/AABBCC000006/SENSOR/electricitymeter
meter:
  - pattern: '(?P<base>glow/[^/]+)(/SENSOR(/\+)?)?'
    source: &meter
      topic: "{base}/SENSOR/electricitymeter"
      power: {field: electricitymeter.power.value, unit: kW}
      energy: {field: electricitymeter.energy.import.cumulative, unit: kWh}
      energy_export: {field: electricitymeter.energy.export.cumulative, unit: kWh}
      time: {field: electricitymeter.timestamp, timezone: UTC}
      partial: true
  - detect: '.+/electricitymeter'
    source: {<<: *meter, topic: "{topic}"}
