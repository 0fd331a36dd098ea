about: Tasmota reading a smart meter's optical port, with the customary names and units
topic_example: tele/meter/SENSOR
meter:
  - pattern: '(?P<base>.+(?=/(SENSOR|LWT))|tele/[^/]+)(/SENSOR|/LWT|/\+)?'
    detect: '.+/SENSOR'
    source: &sml
      topic: "{base}/SENSOR"
      # The owner's script names the object, so any name is tried after the usual one.
      # `init` offers the numbers of a script with yet other names.
      power:
        - {field: SML.Power_curr, unit: W}
        - {field: "*.not_null(Power_curr, power_curr, Power_cur, Watt_Summe) | [0]", unit: W}
        - {field: "!ENERGY && (*.not_null(Power, P) | [0])", unit: W}
      energy:
        - {field: SML.Total_in, unit: kWh}
        - {field: "*.not_null(Total_in, total_in, E_in, Verbrauch_Summe, Total_Summe) | [0]", unit: kWh}
      energy_export:
        - {field: SML.Total_out, unit: kWh}
        - {field: "*.not_null(Total_out, total_out, E_out, Einspeisung_Summe) | [0]", unit: kWh}
      time: {field: Time}
      partial: true
      availability: {topic: "{base}/LWT"}
  - source: {<<: *sml, topic: "{topic}"}
