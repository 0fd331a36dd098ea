about: Victron Venus OS 3.20 or later. It publishes only while it is sent keepalives
topic_example: N/<portal id> for house load, or N/<portal id>/grid/30 for its grid meter
meter:
  - pattern: 'N/(?P<portal>[^/]+)(/system(/0(/Ac(/Consumption(/(?P<phase>L\d|\+)/Power)?)?)?)?)?'
    defaults: {phase: "+"}
    detect: '(?P<topic>N/[^/]+)/system/0/Ac/Consumption/L\d/Power'
    source: &system
      topic: "N/{portal}"
      role: load
      power: {topic: "N/{portal}/system/0/Ac/Consumption/{phase}/Power", field: value, unit: W}
      on_change: true
      timeout_s: 900
      keepalive:
        topic: "R/{portal}/keepalive"
        first_payload: ""  # asks for every value
        payload: '{"keepalive-options":["suppress-republish"]}'
  - pattern: '(?P<base>N/(?P<portal>[^/]+)/grid/\d+)(/Ac(/Energy/\w+|/\+/Power|/Power)?)?'
    source:
      <<: *system
      topic: "{base}"
      role: grid
      power: {topic: "{base}/Ac/+/Power", field: value, unit: W}
      energy: {topic: "{base}/Ac/Energy/Forward", field: value, unit: kWh}
      energy_export: {topic: "{base}/Ac/Energy/Reverse", field: value, unit: kWh}
  - pattern: '(?P<base>N/(?P<portal>[^/]+)/system/0/Ac/\w+)'
    source: {<<: *system, role: grid, power: {topic: "{base}/+/Power", field: value, unit: W}}
  # Any other path to a power, such as one phase.
  - pattern: 'N/(?P<portal>[^/]+)/.+/Power'
    source: {<<: *system, topic: "{topic}", role: grid, power: {field: value, unit: W}}
