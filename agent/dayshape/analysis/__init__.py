"""History and model to day reports and forecasts."""
