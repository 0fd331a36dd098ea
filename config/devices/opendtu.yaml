about: Hoymiles inverters through OpenDTU
topic_example: solar, or solar/116100000001 for one inverter
meter:
  - pattern: '(?P<inverter>(?P<base>.+)/[0-9a-fA-F]{12})(/0(/power|/yieldtotal)?)?'
    detect: '.+/[0-9a-fA-F]{12}/0/yieldtotal'
    source: &inverter
      topic: "{inverter}"
      role: solar
      power: {topic: "{inverter}/0/power", unit: W}
      energy: {topic: "{inverter}/0/yieldtotal", unit: kWh}
      availability: {topic: "{base}/dtu/status"}
  - pattern: '(?P<base>.+?)(/ac(/power|/yieldtotal)?)?'
    detect: '.+/ac/yieldtotal'
    source:
      <<: *inverter
      topic: "{base}"
      power: {topic: "{base}/ac/power", unit: W}
      # Not `ac/yieldtotal`: that sum drops a sleeping inverter, and leaps when it wakes.
      energy: {topic: "{base}/+/0/yieldtotal", unit: kWh}
