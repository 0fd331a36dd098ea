about: A Linky meter through teleinfo2mqtt. It sends apparent power, so only counters are read
topic_example: teleinfo/000000000001
meter:
  - detect: '.+'
    source:
      topic: "{topic}"
      # Standard mode has one total. Historic mode has a counter for each period of the tariff.
      energy:
        - {field: EAST.value, unit: Wh}
        - {field: BASE.value, unit: Wh, part: base}
        - {field: HCHC.value, unit: Wh, part: hc}
        - {field: HCHP.value, unit: Wh, part: hp}
        - {field: EJPHN.value, unit: Wh, part: hn}
        - {field: EJPHPM.value, unit: Wh, part: hpm}
        - {field: BBRHCJB.value, unit: Wh, part: hcjb}
        - {field: BBRHPJB.value, unit: Wh, part: hpjb}
        - {field: BBRHCJW.value, unit: Wh, part: hcjw}
        - {field: BBRHPJW.value, unit: Wh, part: hpjw}
        - {field: BBRHCJR.value, unit: Wh, part: hcjr}
        - {field: BBRHPJR.value, unit: Wh, part: hpjr}
      energy_export: {field: EAIT.value, unit: Wh}
      partial: true
