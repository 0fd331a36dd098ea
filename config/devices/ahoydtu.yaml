about: Hoymiles inverters through AhoyDTU, with a topic for each value or as JSON
topic_example: inverter/total, or inverter/<name>/ch0 for one inverter
meter:
  - pattern: '(?P<base>[^/]+|.+(?=/total))(/total(/P_AC|/YieldTotal)?)?'
    detect: '.+/total/P_AC'
    source: &all
      topic: "{base}/total"
      role: solar
      power: [{topic: "{base}/total/P_AC", unit: W}, {field: P_AC, unit: W}]
      # The sum is held back while any inverter sleeps, so each one's own counter is read.
      energy:
        - {topic: "{base}/+/ch0/YieldTotal", unit: kWh}
        - {topic: "{base}/+/ch0", field: YieldTotal, unit: kWh}
      partial: true
      availability: {topic: "{base}/mqtt"}
  - pattern: '(?P<base>.+?)/(?P<name>[^/]+)(/ch0(/P_AC|/YieldTotal)?)?'
    detect: '.+/ch0(/P_AC)?'
    source:
      <<: *all
      topic: "{base}/{name}/ch0"
      power: [{topic: "{base}/{name}/ch0/P_AC", unit: W}, {field: P_AC, unit: W}]
      energy: [{topic: "{base}/{name}/ch0/YieldTotal", unit: kWh}, {field: YieldTotal, unit: kWh}]
