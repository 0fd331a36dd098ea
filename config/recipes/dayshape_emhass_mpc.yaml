# A Home Assistant package: have EMHASS plan again every half hour, from the battery's real charge.
# Set the address of EMHASS, your battery's charge sensor, and ours if your home is not named `home`.
# Loads that EMHASS schedules itself need `role: exclude` in dayshape.yaml, or they count twice.

rest_command:
  dayshape_emhass_mpc:
    url: http://127.0.0.1:5000/action/naive-mpc-optim
    method: post
    content_type: application/json
    timeout: 300
    # The horizon counts EMHASS's steps: 48 is a day of half hours. For steps of 15 minutes make it
    # 96, and set `curve: {step_minutes: 15}`. Prices and a solar forecast go into the same object.
    payload: >-
      {{ {
        'load_power_forecast': state_attr('sensor.dayshape_home_curve', 'load_power_forecast'),
        'prediction_horizon': 48,
        'soc_init': states('sensor.battery_charge') | float / 100,
      } | to_json }}
  dayshape_emhass_publish:
    url: http://127.0.0.1:5000/action/publish-data
    method: post
    content_type: application/json
    payload: "{}"

automation:
  - id: dayshape_emhass_mpc
    alias: Plan again with EMHASS
    triggers:
      # A minute late, so that the hour's new curve has arrived.
      - trigger: time_pattern
        minutes: 1
      - trigger: time_pattern
        minutes: 31
    conditions:
      # EMHASS would pad a stale curve with its last value, and say nothing.
      - "{{ is_state('binary_sensor.dayshape_home_curve_ready', 'on') }}"
      - "{{ has_value('sensor.battery_charge') }}"
    actions:
      - action: rest_command.dayshape_emhass_mpc
      - action: rest_command.dayshape_emhass_publish
