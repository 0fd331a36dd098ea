# A Home Assistant package: have EMHASS plan the day on dayshape's load forecast.
# Set the address of EMHASS, and the sensor if your home is not named `home`.
# Loads that EMHASS schedules itself need `role: exclude` in dayshape.yaml, or they count twice.

rest_command:
  dayshape_emhass_day_ahead:
    url: http://127.0.0.1:5000/action/dayahead-optim
    method: post
    content_type: application/json
    timeout: 300
    # Prices and a solar forecast go into the same object.
    payload: >-
      {{ {
        'load_power_forecast': state_attr('sensor.dayshape_home_curve', 'load_power_forecast'),
      } | to_json }}

automation:
  - id: dayshape_emhass
    alias: Plan the day with EMHASS
    triggers:
      - trigger: time
        at: "05:30:00"
    conditions:
      # The sensor is unavailable when the curve is stale, which EMHASS would not notice.
      - "{{ has_value('sensor.dayshape_home_curve') }}"
    actions:
      - action: rest_command.dayshape_emhass_day_ahead
