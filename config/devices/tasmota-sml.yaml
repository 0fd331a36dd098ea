about: Tasmota reading a smart meter's optical port, with the customary names and units
topic_example: tele/meter/SENSOR
meter:
  - pattern: '(?P<base>.+(?=/(SENSOR|LWT))|tele/[^/]+)(/SENSOR|/LWT|/\+)?'
    detect: '.+/SENSOR'
    source: &sml
      topic: "{base}/SENSOR"
      # The owner's script names the object, so any name is tried after the usual one.
      power:
        - {field: SML.Power_curr, unit: W}
        - {field: "*.not_null(Power_curr, power_curr, Power_cur) | [0]", unit: W}
      energy:
        - {field: SML.Total_in, unit: kWh}
        - {field: "*.not_null(Total_in, total_in) | [0]", unit: kWh}
      energy_export:
        - {field: SML.Total_out, unit: kWh}
        - {field: "*.not_null(Total_out, total_out) | [0]", unit: kWh}
      time: {field: Time}
      partial: true
      availability: {topic: "{base}/LWT"}
  - source: {<<: *sml, topic: "{topic}"}
