about: An OpenEVSE or EmonEVSE charger
topic_example: openevse-55ad
meter:
  - pattern: '(?P<base>.*openevse-(?P<id>\w{4})|.+?)(/power|/total_energy)?'
    detect: '(?P<topic>.*evse.*(?=/power|/total_energy)|.+(?=/pilot))/(power|total_energy|pilot)'
    source:
      topic: "{base}"
      role: exclude
      power: {topic: "{base}/power", unit: W}
      energy: {topic: "{base}/total_energy", unit: kWh}
      availability: {topic: "openevse/announce/{id}"}
