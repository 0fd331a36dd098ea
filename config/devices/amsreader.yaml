about: AMS reader firmware for HAN ports, in its JSON and raw modes
topic_example: ams, or ams/meter in raw mode
meter:
  - pattern: '(?P<base>.+)/meter(/(import|export)/active(/accumulated)?)?'
    detect: '.+/meter/import/active(/accumulated)?'
    source:
      topic: "{base}/meter"
      power:
        - {topic: "{base}/meter/import/active", unit: W, part: in}
        - {topic: "{base}/meter/export/active", unit: W, part: out, scale: -1}
      energy: {topic: "{base}/meter/import/active/accumulated", unit: kWh}
      energy_export: {topic: "{base}/meter/export/active/accumulated", unit: kWh}
      on_change: true
      availability: &online {topic: "{base}/status"}
  - pattern: '(?P<base>.+?)(/list[1-4]|/power|/energy)?'
    detect: '.+'
    source:
      topic: "{base}"
      # Which of these topics is used, and whether `data` wraps the values, depends on the mode.
      power:
        - {topic: &any "{base}/#", field: data.P, unit: W, part: in}
        - {topic: *any, field: P, unit: W, part: in}
        - {topic: *any, field: data.PO, unit: W, part: out, scale: -1}
        - {topic: *any, field: PO, unit: W, part: out, scale: -1}
        # The shortest frame has no export. While the house imports there is none.
        - {topic: *any, field: "not_null(data.P, P) > `0` && `0`", unit: W, part: out}
      energy: [{topic: *any, field: data.tPI, unit: kWh}, {topic: *any, field: tPI, unit: kWh}]
      energy_export:
        - {topic: *any, field: data.tPO, unit: kWh}
        - {topic: *any, field: tPO, unit: kWh}
      time: {field: t}
      partial: true
      availability: *online
