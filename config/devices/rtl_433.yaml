about: A radio weather sensor heard by rtl_433
topic_example: rtl_433/pi/events, or rtl_433/pi/devices/Nexus-TH/1/+
weather:
  - pattern: '(?P<sensor>(?P<host>.+)/devices/.+?)(/temperature_[CF]|/humidity|/wind_avg_\w+)?'
    source:
      topic: "{sensor}"
      temperature:
        - {topic: "{sensor}/temperature_C", unit: C}
        - {topic: "{sensor}/temperature_F", unit: F}
      humidity: {topic: "{sensor}/humidity", unit: "%"}
      wind:
        - {topic: "{sensor}/wind_avg_m_s", unit: m/s}
        - {topic: "{sensor}/wind_avg_km_h", unit: km/h}
        - {topic: "{sensor}/wind_avg_mi_h", unit: mph}
      availability: &online {topic: "{host}/availability"}
  # Every sensor in range shares this topic, the neighbours' and the freezer's too.
  - pattern: '(?P<host>.+)/events|.+'
    detect: 'rtl_433/.*events'
    source:
      topic: "{topic}"
      temperature: [{field: temperature_C, unit: C}, {field: temperature_F, unit: F}]
      humidity: {field: humidity}
      wind:
        - {field: wind_avg_m_s, unit: m/s}
        - {field: wind_avg_km_h, unit: km/h}
        - {field: wind_avg_mi_h, unit: mph}
      time: {field: time}
      told_apart_by: [model, channel, id]
      partial: true
      availability: *online
