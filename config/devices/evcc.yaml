about: evcc's site values. Its home power already leaves out the car
topic_example: evcc/site/homePower
meter:
  - pattern: '(?P<base>[^/]+|.+(?=/site))(/site(/homePower)?)?'
    detect: '.+/site/homePower'
    source: &site
      topic: "{base}/site/homePower"
      role: load
      power: {unit: W}
      availability: {topic: "{base}/status"}
  - pattern: '(?P<base>.+)/site/(gridPower|grid/power)'
    source:
      <<: *site
      topic: "{topic}"
      role: grid
      # Older releases use the second name. Either keeps working when evcc is upgraded.
      power: [{topic: "{base}/site/grid/power", unit: W}, {topic: "{base}/site/gridPower", unit: W}]
  - pattern: '(?P<base>.+)/site/pvPower'
    source: {<<: *site, topic: "{topic}", role: solar}
  - pattern: '(?P<base>.+)/site/(batteryPower|battery/power)'
    source:
      <<: *site
      topic: "{topic}"
      role: battery
      power:
        - {topic: "{base}/site/battery/power", unit: W}
        - {topic: "{base}/site/batteryPower", unit: W}
  - pattern: '(?P<base>.+)/loadpoints/[^/]+/chargePower'
    source: {<<: *site, topic: "{topic}", role: exclude}
