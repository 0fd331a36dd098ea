about: A Panasonic Aquarea heat pump through HeishaMon
topic_example: panasonic_heat_pump, or that with /extra for the K and L series
meter:
  - pattern: '(?P<base>.+)/extra(/\w+)?'
    detect: '.+/extra/Heat_Power_Consumption_Extra'
    source: &extra
      topic: "{base}/extra"
      role: part
      name: heat_pump
      power:
        - &heat {topic: "{base}/extra/Heat_Power_Consumption_Extra", unit: W, part: heat}
        - &water {topic: "{base}/extra/DHW_Power_Consumption_Extra", unit: W, part: water}
        - &cool {topic: "{base}/extra/Cool_Power_Consumption_Extra", unit: W, part: cool}
      # Changes are sent at once, and everything again every five minutes.
      on_change: true
      availability: {topic: "{base}/LWT"}
  - pattern: '(?P<base>.+?)(/main(/\w+)?)?'
    detect: '.+/main/Heat_Power_Consumption'
    source:
      <<: *extra
      topic: "{base}"
      power:
        # The K and L series send -200 here.
        - {topic: "{base}/main/Heat_Power_Consumption", field: &valid "@ >= `0` && @", unit: W, part: heat}
        - {topic: "{base}/main/DHW_Power_Consumption", field: *valid, unit: W, part: water}
        - {topic: "{base}/main/Cool_Power_Consumption", field: *valid, unit: W, part: cool}
        - *heat
        - *water
        - *cool
