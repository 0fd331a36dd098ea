about: DSMR-reader's telegrams, as JSON or split over topics
topic_example: dsmr/json, or dsmr/reading
meter:
  - pattern: '(?P<base>.+/reading)(/\w+|/\+)?'
    detect: '.+/reading/electricity_(currently_delivered|delivered_1)'
    source:
      topic: "{base}"
      power:
        - {topic: "{base}/electricity_currently_delivered", unit: kW, part: in}
        - {topic: "{base}/electricity_currently_returned", unit: kW, part: out, scale: -1}
      energy:
        - {topic: "{base}/electricity_delivered_1", unit: kWh, part: "1"}
        - {topic: "{base}/electricity_delivered_2", unit: kWh, part: "2"}
      energy_export:
        - {topic: "{base}/electricity_returned_1", unit: kWh, part: "1"}
        - {topic: "{base}/electricity_returned_2", unit: kWh, part: "2"}
      # Repeats can be suppressed, and there is no last will.
      on_change: true
      timeout_s: 900
  - pattern: 'dsmr(/\+)?'
    source: &json
      topic: dsmr/json
      power:
        - {field: electricity_currently_delivered, unit: kW, part: in}
        - {field: electricity_currently_returned, unit: kW, part: out, scale: -1}
      energy:
        - {field: electricity_delivered_1, unit: kWh, part: "1"}
        - {field: electricity_delivered_2, unit: kWh, part: "2"}
      energy_export:
        - {field: electricity_returned_1, unit: kWh, part: "1"}
        - {field: electricity_returned_2, unit: kWh, part: "2"}
      time: {field: timestamp}
      partial: true
  - detect: '.+'
    source: {<<: *json, topic: "{topic}"}
