# A longer example. `dayshape init` writes a short one for your own devices,
# and docs/configure.md lists every key. Only `home` and `state_dir` are always needed.

home:
  name: home
  timezone: Europe/Berlin
  country: DE-BY  # for public holidays
  # latitude: 48.14  # for the weather service
  # longitude: 11.58

state_dir: /var/lib/dayshape

mqtt:
  host: 127.0.0.1
  port: 1883
  # username: dayshape
  # password_file: /etc/dayshape/mqtt-password
  # tls: true

meter:
  # A known device needs only its name and topic. docs/devices.md lists them.
  - {device: tasmota, topic: tele/mains/SENSOR}
  - {device: shelly-gen2, topic: shellyemg3-roof, role: solar, invert: true}
  # Any other is spelled out. This one keeps a car's charging out of the house's patterns.
  - topic: home/car
    role: exclude
    # name: car  # with a name, it is forecast apart
    power: {field: power_w, unit: W}
    energy: {field: total_kwh, unit: kWh}
    time: {field: timestamp}
  # A part stays inside house load, and is also forecast apart.
  # - {device: shelly-pm, topic: shellypmminig3-heatpump, role: part, name: heat_pump}
  # With `home_assistant` below, a source can name an entity in place of a topic.
  # - {entity: sensor.battery_power, role: battery}

weather:
  - topic: home/weather
    temperature: {field: temperature_c, unit: C}
    humidity: {field: humidity_pct}
    wind: {field: wind_speed_ms, unit: m/s}
    # irradiance: {field: irradiance_wm2}
    time: {field: timestamp}

weather_forecast:
  - {device: open-meteo, topic: home/forecast}

# Or fetch the weather for the home's latitude and longitude.
# weather_service: {name: open-meteo}

# For sources that name an entity.
# home_assistant: {url: "http://homeassistant.local:8123", token_file: ha.token}

# The step of the curve for optimisers: 15, 30 or 60 minutes.
# curve: {step_minutes: 30}

# Prices for a kWh. docs/money.md also shows price files.
# tariff:
#   currency: EUR
#   standing_per_day: 0.40
#   import:
#     - {from: "00:30", to: "04:30", price: 0.09}
#     - {price: 0.28}
#   export: 0.08

# Publish a Homie device, for openHAB.
# homie: {enabled: true}

# Share the history with a fleet's server.
# fleet: {share: true, share_absences: false}

# Accept signed models over MQTT.
# updates: {public_key_file: fleet.pub}

# Serve the status page on this computer.
# web: {host: 127.0.0.1, port: 8321}
