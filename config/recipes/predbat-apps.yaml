# Add these two settings to the `pred_bat` section of Predbat's apps.yaml.
# A car that Predbat charges needs `role: exclude` in dayshape.yaml, or it counts twice.

pred_bat:
  load_forecast:
    - sensor.dayshape_home_curve$load_forecast
  # Without this, Predbat adds the forecast to its own estimate from history.
  load_forecast_only: true
