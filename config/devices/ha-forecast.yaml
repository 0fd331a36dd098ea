about: The answer of Home Assistant's weather.get_forecasts, hourly. It does not state its units
topic_example: home/forecast
weather_forecast:
  - detect: '.+'
    requires: [temperature]
    source:
      topic: "{topic}"
      rows: "forecast || (*.forecast | [0])"
      time: {field: datetime}
      temperature: {field: temperature}
      humidity: {field: humidity}
      wind: {field: wind_speed}
