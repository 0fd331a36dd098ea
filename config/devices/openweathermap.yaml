about: The answer of OpenWeatherMap's 5-day or One Call API
topic_example: home/forecast
weather_forecast:
  - detect: '.+'
    source:
      topic: "{topic}"
      rows: list || hourly
      time: {field: dt}
      # Kelvin shows that the answer is in the default units. Any others must be configured.
      temperature:
        field: main.temp || temp
        unit_field: "(list[0].main.temp || hourly[0].temp) > `150` && 'K'"
      humidity: {field: main.humidity || humidity}
      wind:
        field: wind.speed || wind_speed
        unit_field: "(list[0].main.temp || hourly[0].temp) > `150` && 'm/s'"
