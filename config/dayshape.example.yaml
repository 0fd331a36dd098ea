# An example with every section. `dayshape init` writes a short one for your own devices,
# and docs/configure.md lists every key. Only `home` and `state_dir` are always needed.

home:
  name: home
  timezone: Europe/Berlin
  country: DE-BY  # for public holidays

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
    power: {field: power_w, unit: W}
    energy: {field: total_kwh, unit: kWh}
    time: {field: timestamp}

weather:
  - topic: home/weather
    temperature: {field: temperature_c, unit: C}
    humidity: {field: humidity_pct}
    wind: {field: wind_speed_ms, unit: m/s}
    time: {field: timestamp}

weather_forecast:
  - {device: open-meteo, topic: home/forecast}

# Accept signed models over MQTT.
# updates: {public_key_file: fleet.pub}

# Serve the status page on this computer.
# web: {host: 127.0.0.1, port: 8321}
