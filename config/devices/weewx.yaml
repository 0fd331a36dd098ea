about: WeeWX with the weewx-mqtt extension, in any unit system
topic_example: weather/loop
weather:
  # Observations on topics of their own.
  - pattern: '(?P<base>.+)/(outTemp_[CF]|outHumidity|windSpeed_\w+|radiation_Wpm2|\+)'
    source:
      topic: "{base}"
      temperature: [{topic: "{base}/outTemp_C", unit: C}, {topic: "{base}/outTemp_F", unit: F}]
      humidity: {topic: "{base}/outHumidity", unit: "%"}
      wind:
        - {topic: "{base}/windSpeed_mps", unit: m/s}
        - {topic: "{base}/windSpeed_kph", unit: km/h}
        - {topic: "{base}/windSpeed_mph", unit: mph}
      irradiance: {topic: "{base}/radiation_Wpm2", unit: W/m2}
  - pattern: '(?P<base>.+?)(/loop)?'
    detect: '.+/loop'
    source:
      topic: "{base}/loop"
      temperature: [{field: outTemp_C, unit: C}, {field: outTemp_F, unit: F}]
      humidity: {field: outHumidity}
      wind:
        - {field: windSpeed_mps, unit: m/s}
        - {field: windSpeed_kph, unit: km/h}
        - {field: windSpeed_mph, unit: mph}
      irradiance: {field: radiation_Wpm2}
      time: {field: dateTime}
      partial: true
