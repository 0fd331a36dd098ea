about: Shelly Pro 3EM, Pro EM, and the 3EM and EM of Gen3 and Gen4, by status or by events
topic_example: shellypro3em-aabbcc000003, or that with /status/em1:1 for one clamp
meter:
  # Single clamps are separate circuits. List each one that counts as a meter of its own.
  - pattern: '(?P<base>.+)/status/em1(data)?:(?P<clamp>\d)'
    detect: '.+/status/em1:\d'
    source: &clamp
      topic: "{base}/status/em1:{clamp}"
      power:
        - &clamp_power {topic: "{base}/status/em1:{clamp}", field: act_power, unit: W}
        - &clamp_power_event
          {topic: "{base}/events/rpc", field: 'params."em1:{clamp}".act_power', unit: W}
      energy:
        - &clamp_import {topic: "{base}/status/em1data:{clamp}", field: total_act_energy, unit: Wh}
        - &clamp_import_event
          {topic: "{base}/events/rpc", field: 'params."em1data:{clamp}".total_act_energy', unit: Wh}
      energy_export:
        - &clamp_export
          {topic: "{base}/status/em1data:{clamp}", field: total_act_ret_energy, unit: Wh}
        - &clamp_export_event
          topic: "{base}/events/rpc"
          field: 'params."em1data:{clamp}".total_act_ret_energy'
          unit: Wh
      time: {field: params.ts}
      partial: true
      on_change: true
      availability: {topic: "{base}/online"}
  # The three-phase total, or else the first clamp.
  - pattern: '(?P<base>.+?)(/events/rpc|/events|/online|/\+/\+|/status(/em(data)?:0|/\+)?)?'
    defaults: {clamp: "0"}
    detect: '.+/(events/rpc|status/em:0)'
    source:
      <<: *clamp
      topic: "{base}"
      power:
        - {topic: "{base}/status/em:0", field: total_act_power, unit: W}
        - {topic: "{base}/events/rpc", field: 'params."em:0".total_act_power', unit: W}
        - *clamp_power
        - *clamp_power_event
      energy:
        - {topic: "{base}/status/emdata:0", field: total_act, unit: Wh}
        - {topic: "{base}/events/rpc", field: 'params."emdata:0".total_act', unit: Wh}
        - *clamp_import
        - *clamp_import_event
      energy_export:
        - {topic: "{base}/status/emdata:0", field: total_act_ret, unit: Wh}
        - {topic: "{base}/events/rpc", field: 'params."emdata:0".total_act_ret', unit: Wh}
        - *clamp_export
        - *clamp_export_event
