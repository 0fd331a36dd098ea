# A Home Assistant package: one notification, in the morning, after an unusual day.
# For a phone, replace `persistent_notification.create` with its `notify.mobile_app_...` action.

automation:
  - id: dayshape_unusual_day
    alias: Tell me about an unusual day
    # A state trigger would fire at midnight, again after each restart, and only once for two
    # unusual days in a row.
    triggers:
      - trigger: time
        at: "08:00:00"
    conditions:
      - condition: state
        entity_id: binary_sensor.dayshape_home_unusual_day
        state: "on"
    actions:
      - action: persistent_notification.create
        data:
          title: Yesterday was unusual
          message: "{{ states('sensor.dayshape_home_unusual_reason') }}"
