about: A GivEnergy inverter through GivTCP
topic_example: GivEnergy/<serial> for house load, or that with /Power/Power/Grid_Power
meter:
  - pattern: '(?P<base>.+)/Power/Power/Grid_Power'
    source:
      topic: "{topic}"
      power: {unit: W, scale: -1}  # positive while exporting
      energy: {topic: "{base}/Energy/Total/Import_Energy_Total_kWh", unit: kWh}
      energy_export: {topic: "{base}/Energy/Total/Export_Energy_Total_kWh", unit: kWh}
  - pattern: '(?P<base>.+)/Power/Power/PV_Power'
    source:
      topic: "{topic}"
      role: solar
      power: {unit: W}
      energy: {topic: "{base}/Energy/Total/PV_Energy_Total_kWh", unit: kWh}
  - pattern: '.+/Power/Power/Battery_Power'
    source: {topic: "{topic}", role: battery, power: {unit: W}}
  # The load's total is worked out from five other counters, and can fall. It is not read.
  - pattern: '(?P<base>(?:(?!/Power/|/Energy/).)+?)(/Power(/Power(/Load_Power)?)?)?'
    detect: '.+/Power/Power/Load_Power'
    source: {topic: "{base}/Power/Power/Load_Power", role: load, power: {unit: W}}
