about: One channel of vzlogger. Its messages carry no unit, so the config must
topic_example: vzlogger/data/chn0/raw
meter:
  - pattern: '.+/(raw|agg)'
    detect: '.+/chn\d+/(raw|agg)'
    source:
      topic: "{topic}"
      # A bare number, or an object where `timestamp` is switched on.
      power: &value {field: "value || @"}
      energy: *value
      energy_export: *value
      time: {field: timestamp}
