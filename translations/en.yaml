# What the Supervisor shows beside the add-on's options.
configuration:
  parts:
    name: Parts
    description: >-
      Devices of the Energy dashboard, by name or entity id, that stay in house load and also get a
      forecast of their own, such as a heat pump.
  exclusions:
    name: Exclusions
    description: Devices of the Energy dashboard to leave out of house load, such as a car.
  weather_service:
    name: Weather from Open-Meteo
    description: >-
      Adds past weather and sunshine, which improve the forecast. It is free for private use, and is
      sent your place to about a kilometre. When off, your weather entity is used.
  mqtt_host:
    name: Broker
    description: Only for a broker other than the Mosquitto add-on.
  mqtt_port:
    name: Broker's port
  mqtt_username:
    name: Broker's user name
  mqtt_password:
    name: Broker's password
  mqtt_tls:
    name: Connect to the broker with TLS
