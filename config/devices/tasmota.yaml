about: Tasmota with an energy monitor (ENERGY in its SENSOR message)
topic_example: tele/mains/SENSOR
meter:
  - pattern: '(?P<base>.+(?=/(SENSOR|LWT))|tele/[^/]+)(/SENSOR|/LWT|/\+)?'
    detect: '.+/SENSOR'
    source: &energy
      topic: "{base}/SENSOR"
      # Each may be a list of phases, which is summed.
      power: {field: ENERGY.Power, unit: W}
      energy: {field: ENERGY.Total, unit: kWh}
      energy_export: {field: ENERGY.ExportActive, unit: kWh}
      # Where the firmware counts for itself, as on a Shelly EM, `Total` is net and this is above 0.
      net_when: ENERGY.TodaySumImport
      energy_interval: {field: ENERGY.Period, unit: Wh}
      time: {field: Time}
      partial: true  # other sensors share the topic
      availability: {topic: "{base}/LWT"}
  - source: {<<: *energy, topic: "{topic}"}
