about: openWB software 2. Its home consumption already leaves out the car
topic_example: openWB, or openWB/chargepoint/get/power
meter:
  - pattern: '(?P<base>[^/]+|.+(?=/counter/set/))(/counter/set/home_consumption)?'
    detect: '.+(?<!/set)/counter/set/home_consumption'
    source: &home
      topic: "{base}/counter/set/home_consumption"
      role: load
      power: {unit: W}
  - pattern: '(?P<get>.+/counter/\d+/get)(/power)?'
    source:
      <<: *home
      topic: "{get}/power"
      role: grid
      energy: &imported {topic: "{get}/imported", unit: Wh}
      energy_export: &exported {topic: "{get}/exported", unit: Wh}
  - pattern: '(?P<get>.+/chargepoint(/\d+)?/get)(/power)?'
    source: {<<: *home, topic: "{get}/power", role: exclude, energy: *imported}
  # Generating and discharging are negative.
  - pattern: '(?P<get>.+/pv(/\d+)?/get)(/power)?'
    source: &pv
      <<: *home
      topic: "{get}/power"
      role: solar
      power: {unit: W, scale: -1}
      energy: *exported
  - pattern: '(?P<get>.+/bat(/\d+)?/get)(/power)?'
    source: {<<: *pv, role: battery, energy_export: *imported}
