# The sensors that Home Assistant and Homie are shown. To add one, add an entry.
#
#   name            for people
#   group           Homie's node. A sensor in `forecast` is unavailable once the forecast is stale
#   value           where it is found in `Current`, in sensors.py
#   unit            `money` is the tariff's currency; without a tariff there is no such sensor
#   datatype        float, unless it says boolean, string, or enum with its `options`
#   attributes      the topic whose JSON Home Assistant shows with it
#   home_assistant  further keys of its discovery

- key: tomorrow_class
  name: Tomorrow's class
  group: forecast
  value: tomorrow.demand_class
  datatype: enum
  options: [lowest, low, high, highest]
  home_assistant: {icon: "mdi:gauge"}
- key: tomorrow_against_recent
  name: Tomorrow against recent days
  group: forecast
  value: tomorrow.against_recent
  datatype: enum
  options: [lower, usual, higher]
  home_assistant: {icon: "mdi:swap-vertical"}
- key: tomorrow_energy
  name: Tomorrow's energy
  group: forecast
  value: tomorrow.energy_kwh
  unit: kWh
  attributes: forecast/tomorrow
- {key: tomorrow_low, name: Tomorrow's low estimate, group: forecast, value: tomorrow.low_kwh, unit: kWh}
- {key: tomorrow_high, name: Tomorrow's high estimate, group: forecast, value: tomorrow.high_kwh, unit: kWh}
- {key: tomorrow_cost, name: Tomorrow's cost, group: forecast, value: tomorrow.cost, unit: money}
- key: today_energy
  name: Today's expected total
  group: forecast
  value: today.energy_kwh
  unit: kWh
  attributes: forecast/today
- {key: today_remaining, name: Today's remainder, group: forecast, value: today.remaining_kwh, unit: kWh}
- {key: today_cost, name: Today's expected cost, group: forecast, value: today.cost, unit: money}
- key: curve
  name: Next 48 hours
  group: forecast
  value: curve.next_48h_kwh
  unit: kWh
  attributes: forecast/curve
  home_assistant:
    # In 15-minute steps its range is more than the recorder keeps.
    json_attributes_template: "{% if value and value_json.step_minutes == 15 %}\
      {{ dict(value_json, load_power_low=none, load_power_high=none) | to_json }}\
      {% else %}{{ value or '{}' }}{% endif %}"
# Predbat plans for no load at all if it is told to rely on a curve that is not there.
- key: curve_ready
  name: Curve ready
  group: forecast
  value: has_curve
  datatype: boolean
  home_assistant: {icon: "mdi:chart-line"}

- {key: yesterday_energy, name: Yesterday's energy, group: yesterday, value: yesterday.energy_kwh, unit: kWh}
- {key: yesterday_cost, name: Yesterday's cost, group: yesterday, value: yesterday.cost, unit: money}
- key: yesterday_pattern
  name: Yesterday's pattern
  group: yesterday
  value: yesterday.pattern_name
  datatype: string
  attributes: day
  home_assistant: {icon: "mdi:chart-bell-curve"}
- key: unusual_day
  name: Unusual day
  group: yesterday
  value: is_unusual
  datatype: boolean
  home_assistant: {icon: "mdi:calendar-alert"}
- key: unusual_reason
  name: Unusual day's reason
  group: yesterday
  value: unusual_reason
  datatype: string
  home_assistant: {icon: "mdi:text"}
- key: base_load
  name: Base load
  group: yesterday
  value: yesterday.base_load_w
  unit: W
  home_assistant: {state_class: measurement}

- key: forecast_error
  name: Forecast error
  group: home
  value: health.forecast_error.midnight.mae_kwh
  unit: kWh
  attributes: health
  home_assistant:
    entity_category: diagnostic
    suggested_display_precision: 2
    json_attributes_template: "{{ value_json.forecast_error | to_json }}"
- key: health
  name: Health
  group: home
  value: health.state
  datatype: enum
  options: [ok, degraded]
  attributes: health
  home_assistant:
    entity_category: diagnostic
    icon: "mdi:heart-pulse"
    # The rest of the report changes each minute, and would fill the recorder.
    json_attributes_template: "{{ {'problems': value_json.problems, 'notes': value_json.notes} | to_json }}"
