# A Home Assistant package: hand each new load forecast to Akkudoktor's EOS.
# Set the address of EOS, and the sensors if your home is not named `home`.
# In EOS, set `load.provider` to `LoadImport`.
# Loads that EOS schedules itself need `role: exclude` in dayshape.yaml, or they count twice.

rest_command:
  dayshape_eos:
    url: http://127.0.0.1:8503/v1/prediction/import/LoadImport
    method: put
    content_type: application/json
    payload: >-
      {% set curve = states['sensor.dayshape_home_curve'].attributes %}
      {{ {
        'start_datetime': curve.start,
        'interval': curve.step_minutes ~ ' minutes',
        'loadforecast_power_w': curve.load_power_forecast.values() | list,
      } | to_json }}

automation:
  - id: dayshape_eos
    alias: Send the load forecast to EOS
    triggers:
      - trigger: state
        entity_id: sensor.dayshape_home_curve
        attribute: issued_at
    conditions:
      - "{{ state_attr('sensor.dayshape_home_curve', 'load_power_forecast') is not none }}"
    actions:
      - action: rest_command.dayshape_eos
