# dayshape with a broker of its own. Put MQTT_PASSWORD and HA_TOKEN in .env; see docs/install.md.
services:
  dayshape:
    build: .
    init: true
    restart: unless-stopped
    stop_grace_period: 30s
    depends_on: [mosquitto]
    secrets: [mqtt_password, ha_token]
    volumes: ["dayshape:/data"]

  mosquitto:
    image: eclipse-mosquitto:2
    restart: unless-stopped
    ports: ["1883:1883"]
    secrets: [mqtt_password]
    volumes: ["mosquitto:/mosquitto/data"]
    command:
      - sh
      - -ec
      - |
        cd /mosquitto/data
        test -s /run/secrets/mqtt_password || { echo "Set MQTT_PASSWORD in .env." >&2; exit 1; }
        rm -f users
        mosquitto_passwd -b -c users dayshape "$$(cat /run/secrets/mqtt_password)"
        chown mosquitto: . users
        printf '%s\n' 'listener 1883' "password_file $$PWD/users" 'persistence true' \
          "persistence_location $$PWD/" > mosquitto.conf
        exec mosquitto -c mosquitto.conf

secrets:
  mqtt_password: {environment: MQTT_PASSWORD}
  ha_token: {environment: HA_TOKEN}

volumes:
  dayshape:
  mosquitto:
