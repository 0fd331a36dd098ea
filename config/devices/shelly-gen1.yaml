about: Shelly EM and 3EM, first generation
topic_example: shellies/shellyem3-AABBCC000001, or that with /emeter/1 for one clamp
meter:
  # Watt-minutes are read only when the topic asks for them. A 3EM sends them per report.
  - pattern: '(?P<base>.*em3.*)/emeter/(?P<clamp>[\d+])/energy'
    source:
      topic: "{topic}"
      power: &power {topic: "{base}/emeter/{clamp}/power", unit: W}
      energy_interval: {unit: Wmin}
      availability: &online {topic: "{base}/online"}
  - pattern: '(?P<base>.+)/emeter/(?P<clamp>[\d+])/energy'
    source:
      topic: "{topic}"
      power: *power
      energy: {unit: Wmin}
      energy_export: {topic: "{base}/emeter/{clamp}/returned_energy", unit: Wmin}
      availability: *online
  # The two clamps of an EM are separate circuits, so they are not summed.
  - pattern: '(?P<base>.*shellyem-[^/]+)(/online|/emeter(/(?P<clamp>[\d+])(/[\w+]+)?)?)?'
    defaults: {clamp: "0"}
    detect: '.*shellyem-[^/]+/emeter/\d/power'
    source: &totals
      topic: "{base}/emeter/{clamp}"
      power: *power
      energy: {topic: "{base}/emeter/{clamp}/total", unit: Wh}
      energy_export: {topic: "{base}/emeter/{clamp}/total_returned", unit: Wh}
      availability: *online
  - pattern: '(?P<base>.+)/emeter/(?P<clamp>[\d+])(/[\w+]+)?'
    source: *totals
  - pattern: '(?P<base>.+?)(/online|/emeter)?'
    defaults: {clamp: "+"}
    detect: '(?P<topic>.*shellyem3-[^/]+|.+(?=/emeter/2))/emeter/\d/power'
    source: {<<: *totals, topic: "{base}"}
