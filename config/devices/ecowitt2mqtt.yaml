about: An Ecowitt gateway through ecowitt2mqtt. It strips units, and sends F and mph by default
topic_example: ecowitt2mqtt/station
weather:
  - detect: '(?i:.*ecowitt.*)'
    requires: [temperature]
    source:
      topic: "{topic}"
      # Raw mode keeps the unit in the name.
      temperature: [{field: temp}, {field: tempf, unit: F}]
      humidity: {field: humidity}
      wind: [{field: windspeed}, {field: windspeedmph, unit: mph}]
      irradiance: {field: solarradiation}
      time: {field: dateutc, timezone: UTC}
