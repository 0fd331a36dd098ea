# A Home Assistant package: republish a weather entity's hourly forecast for dayshape.
# Set `weather_entity` below, and add this to dayshape.yaml:
#
#   weather_forecast:
#     - {device: ha-forecast, topic: home/forecast, temperature: {unit: C}, wind: {unit: m/s}}
#
# Those units are right whichever ones Home Assistant shows, because the forecast is converted here.

automation:
  - id: dayshape_weather
    alias: Send the weather forecast to dayshape
    mode: queued
    variables:
      weather_entity: weather.forecast_home
    triggers:
      - trigger: time_pattern
        minutes: 50  # in time for the forecast on the hour
      - trigger: mqtt
        topic: dayshape/+/status
        payload: online
    conditions:
      - "{{ has_value(weather_entity) }}"
    actions:
      - action: weather.get_forecasts
        target:
          entity_id: "{{ weather_entity }}"
        data:
          type: hourly
        response_variable: answer
      - action: mqtt.publish
        data:
          topic: home/forecast
          qos: 1
          retain: true
          payload: >-
            {% set is_fahrenheit = state_attr(weather_entity, 'temperature_unit') == '°F' %}
            {% set wind_unit = state_attr(weather_entity, 'wind_speed_unit') %}
            {% set to_ms = {'m/s': 1, 'km/h': 0.27778, 'mph': 0.44704, 'kn': 0.51444, 'ft/s': 0.3048} %}
            {% set found = namespace(rows=[]) %}
            {% for hour in answer[weather_entity].forecast[:96] %}
              {% set degrees, wind = hour.get('temperature'), hour.get('wind_speed') %}
              {% if degrees is number and is_fahrenheit %}
                {% set degrees = (degrees - 32) / 1.8 %}
              {% endif %}
              {% if wind is number %}
                {% set wind = 0.836 * wind ** 1.5 if wind_unit == 'Beaufort' else wind * to_ms[wind_unit] %}
              {% endif %}
              {% set found.rows = found.rows + [{
                'datetime': hour.datetime,
                'temperature': degrees,
                'humidity': hour.get('humidity'),
                'wind_speed': wind,
              }] %}
            {% endfor %}
            {{ {'forecast': found.rows} | to_json }}
