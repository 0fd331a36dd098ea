about: Shelly PM Mini, 1PM, 2PM, Pro 4PM and plugs from Gen2 on, by status or by events
topic_example: shellypmminig3-aabbcc000004, or that with /status/switch:1 for another channel
meter:
  - pattern: '(?P<base>.+?)(/events/rpc|/online|/status(/(pm1|switch):(?P<n>\d))?)?'
    defaults: {n: "0"}
    detect: '.+/(events/rpc|status/(pm1|switch):\d)'
    source:
      topic: "{topic}"
      power:
        - {topic: &pm "{base}/status/pm1:{n}", field: apower, unit: W}
        - {topic: &switch "{base}/status/switch:{n}", field: apower, unit: W}
        - {topic: &events "{base}/events/rpc", field: 'params."pm1:{n}".apower', unit: W}
        - {topic: *events, field: 'params."switch:{n}".apower', unit: W}
      energy:
        - {topic: *pm, field: aenergy.total, unit: Wh}
        - {topic: *switch, field: aenergy.total, unit: Wh}
        - {topic: *events, field: 'params."pm1:{n}".aenergy.total', unit: Wh}
        - {topic: *events, field: 'params."switch:{n}".aenergy.total', unit: Wh}
      energy_export:
        - {topic: *pm, field: ret_aenergy.total, unit: Wh}
        - {topic: *switch, field: ret_aenergy.total, unit: Wh}
        - {topic: *events, field: 'params."pm1:{n}".ret_aenergy.total', unit: Wh}
        - {topic: *events, field: 'params."switch:{n}".ret_aenergy.total', unit: Wh}
      counts_both_ways: true  # returned energy is added to `aenergy` too
      time: {field: params.ts}
      partial: true
      on_change: true
      availability: {topic: "{base}/online"}
