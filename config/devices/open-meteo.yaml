about: The answer of Open-Meteo's forecast API, with hourly values
topic_example: home/forecast
weather_forecast:
  - detect: '.+'
    source:
      topic: "{topic}"
      # One offset holds for the whole answer, even across a clock change.
      time: {field: hourly.time, offset_field: utc_offset_seconds}
      # The fallbacks are the API's defaults, for a flow that passes on only part of the answer.
      temperature:
        field: hourly.temperature_2m
        unit_field: "hourly_units.temperature_2m || 'C'"
      humidity: {field: "hourly.relative_humidity_2m || hourly.relativehumidity_2m"}
      wind:
        field: "hourly.wind_speed_10m || hourly.windspeed_10m"
        unit_field: "hourly_units.wind_speed_10m || hourly_units.windspeed_10m || 'km/h'"
      # Each value is the mean of the hour before its time, and ours of the hour after.
      irradiance: {field: "hourly.shortwave_radiation[1:]"}
