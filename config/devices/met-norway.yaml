about: The answer of MET Norway's Locationforecast 2.0
topic_example: home/forecast
weather_forecast:
  - detect: '.+'
    source:
      topic: "{topic}"
      rows: properties.timeseries
      time: {field: time}
      temperature: {field: data.instant.details.air_temperature, unit: C}
      humidity: {field: data.instant.details.relative_humidity}
      wind: {field: data.instant.details.wind_speed, unit: m/s}
