# The Home Assistant add-on. The Supervisor builds from the folder that holds this file, so it
# stands at the root. No other file in the repository may be named config.yaml, .yml or .json.
name: dayshape
version: "0.2.0"
slug: dayshape
description: Day patterns and load forecasts from your Energy dashboard
arch: [aarch64, amd64]
homeassistant_api: true
services: ["mqtt:want"]
ingress: true
panel_icon: mdi:chart-bell-curve
panel_title: dayshape
# Stopped for the copy, so that SQLite's files agree. Statistics fill the gap afterwards.
backup: cold
timeout: 30
tmpfs: true # where the token and the password are kept
options:
  parts: []
  exclusions: []
  weather_service: false
schema:
  parts: [str]
  exclusions: [str]
  weather_service: bool
  mqtt_host: str?
  mqtt_port: port?
  mqtt_username: str?
  mqtt_password: password?
  mqtt_tls: bool?
