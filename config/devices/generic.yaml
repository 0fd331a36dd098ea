about: Your own flow or script, sending flat JSON whose names state their units
topic_example: home/meter
meter:
  - detect: '(?!dayshape/).+'
    source:
      topic: "{topic}"
      power: [{field: power_w, unit: W}, {field: power_kw, unit: kW}]
      energy: [{field: total_kwh, unit: kWh}, {field: total_wh, unit: Wh}]
      energy_export: [{field: export_kwh, unit: kWh}, {field: export_wh, unit: Wh}]
      time: {field: timestamp}
weather:
  - detect: '(?!dayshape/).+'
    source:
      topic: "{topic}"
      temperature: [{field: temperature_c, unit: C}, {field: temperature_f, unit: F}]
      humidity: {field: humidity_pct}
      wind: {field: wind_speed_ms, unit: m/s}
      irradiance: {field: irradiance_wm2}
      time: {field: timestamp}
