# Add these settings to the `pred_bat` section of Predbat's apps.yaml.
# Change `home` in both entity ids if your home has another name.
# A car that Predbat charges needs `role: exclude` in dayshape.yaml, or it counts twice.

pred_bat:
  load_forecast:
    - sensor.dayshape_home_curve$load_forecast
  # While this is on, Predbat plans on the curve alone. Otherwise it falls back to its own history.
  # Never write `true` here: Predbat would plan for no load at all whenever the curve is unavailable.
  load_forecast_only: binary_sensor.dayshape_home_curve_ready
  # If true, Predbat adds a forecast of its own to ours.
  load_ml_source: false
  # No more than 48: past the curve's end, Predbat takes the load to be zero.
  forecast_hours: 48
