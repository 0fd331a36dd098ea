"""Profiles on a simulated day with export, a restart of the daemon, and an outage of the device."""

from math import pi, sin

import pytest
from pytest import approx

from tests.support.metering import T0, Gateway

STEP_S = 60
HOUR_S = 3600
RESTART_S = 9 * HOUR_S
OUTAGE_S = (15 * HOUR_S, 17 * HOUR_S)


def house_w(at_s):
    return 350 + 1500 * (at_s // 900 % 11 == 3) + at_s // 60 % 7 * 10


def sun_w(at_s):
    return round(2500 * max(sin(pi * (at_s / HOUR_S - 6) / 12), 0))


def grid_w(at_s):
    return house_w(at_s) - sun_w(at_s)


def battery_w(at_s):
    return max(min(grid_w(at_s), 1000), -1000)


def car_w(at_s):
    return 7000 * (8 <= at_s / HOUR_S < 10 or 16 <= at_s / HOUR_S < 18)


def tasmota(total, **more):
    return lambda w, i, e: {
        "tele/m/SENSOR": {
            "ENERGY": {"Total": round(total(i, e), 3), "ExportActive": e, "Power": w, **more}
        }
    }


def tasmota_three_phases(w, i, e):
    """One phase exports 200 W more, and another takes it back."""
    tasmota_three_phases.kwh += 0.2 * STEP_S / HOUR_S
    exported = round(e + tasmota_three_phases.kwh, 3)
    totals = {"Total": [round(i - e, 3), 0, 0], "ExportActive": [exported, 0, 0]}
    return {"tele/m/SENSOR": {"ENERGY": {**totals, "TodaySumImport": 1, "Power": [w, -200, 200]}}}


tasmota_three_phases.kwh = 0


def shelly_pm(w, i, e):
    return {"apower": w, "aenergy": {"total": (i + e) * 1e3}, "ret_aenergy": {"total": e * 1e3}}


def shelly_em(w, i, e):
    totals = {"total_act_energy": i * 1e3, "total_act_ret_energy": e * 1e3}
    return {"s/status/em1:0": {"act_power": w}, "s/status/em1data:0": totals}


def opendtu(w, i, _):
    """The sum leaves out an inverter while it sleeps."""
    messages = {"solar/ac/power": w, "solar/ac/yieldtotal": i * (w > 0)}
    for serial in ("116100000001", "116100000002") if w else ():
        messages[f"solar/{serial}/0/power"] = w / 2
        messages[f"solar/{serial}/0/yieldtotal"] = i / 2
    return messages


def ahoy(w, i, _):
    return {"inv/roof/ch0/P_AC": w, "inv/roof/ch0/YieldTotal": i, "inv/total/P_AC": w}


def heishamon(w, *_, extra=False):
    modes = {"Heat": w - 100, "DHW": 100, "Cool": 0}
    main = {f"hp/main/{mode}_Power_Consumption": -200 if extra else modes[mode] for mode in modes}
    extras = {f"hp/extra/{mode}_Power_Consumption_Extra": modes[mode] for mode in modes}
    return main | extras if extra else main


def emon(node, layout):
    return lambda w, *_: {f"emonhub/rx/{node}/values": layout.format(w)}


GIV = "GivEnergy/CE1/Power/Power/"
GIV_TOTAL = "GivEnergy/CE1/Energy/Total/{}_Energy_Total_kWh"
COUNTS, POWER_ONLY = True, False
# The source, the power that it sees, whether it has counters, its messages for (W, kWh in, kWh
# out), and the last will that an outage brings.
DEVICES = {
    "tasmota": ("tasmota, topic: tele/m", grid_w, COUNTS, tasmota(lambda i, _: i)),
    "tasmota net": ("tasmota, topic: tele/m", grid_w, COUNTS, tasmota(lambda i, e: i - e)),
    "tasmota net, passing zero": (
        "tasmota, topic: tele/m",
        grid_w,
        COUNTS,
        tasmota(lambda i, e: i - e - 4005),
    ),
    "tasmota net, three phases": ("tasmota, topic: tele/m", grid_w, COUNTS, tasmota_three_phases),
    "sml E_in": (
        "tasmota-sml, topic: tele/m",
        grid_w,
        COUNTS,
        lambda w, i, e: {"tele/m/SENSOR": {"MT175": {"E_in": i, "E_out": e, "Power": w}}},
    ),
    "sml Summe": (
        "tasmota-sml, topic: tele/m",
        grid_w,
        COUNTS,
        lambda w, i, e: {
            "tele/m/SENSOR": {
                "SML": {"Verbrauch_Summe": i, "Einspeisung_Summe": e, "Watt_Summe": w}
            }
        },
    ),
    "statestream": (
        "ha-statestream, topic: ha/sensor/grid",
        grid_w,
        POWER_ONLY,
        lambda w, *_: {"ha/sensor/grid/state": w, "ha/sensor/grid/unit_of_measurement": '"W"'},
        ("homeassistant/status", "offline"),
    ),
    **{
        f"emon {name}": (
            f"emonpi, topic: emonhub/rx/{node}/values",
            grid_w,
            POWER_ONLY,
            emon(node, layout),
        )
        for name, node, layout in [
            ("pi", 5, "{}" + ",7" * 10),
            ("pi continuous", 5, "8123,{}" + ",7" * 13),
            ("tx3", 8, "{}" + ",7" * 11),
            ("tx4", 17, "8123,240.1,{}" + ",7" * 15),
            ("tx4 three phases", 27, "8123,240,241,239,{}" + ",7" * 12),
        ]
    },
    "bituo": (
        "zigbee2mqtt, topic: z/m",
        grid_w,
        POWER_ONLY,
        lambda w, *_: {"z/m": {"power": 90, "total_power": w}},
        ("z/m/availability", {"state": "offline"}),
    ),
    "tuya clamp": (
        "zigbee2mqtt, topic: z/m",
        grid_w,
        POWER_ONLY,
        lambda w, *_: {
            "z/m": {"power": abs(w), "energy_flow": "producing" if w < 0 else "consuming"}
        },
        ("z/bridge/state", {"state": "offline"}),
    ),
    "evcc grid": (
        "evcc, topic: evcc/site/gridPower",
        grid_w,
        POWER_ONLY,
        lambda w, *_: {"evcc/site/grid/power": w},
    ),
    "evcc battery": (
        "evcc, topic: evcc/site/battery/power",
        battery_w,
        POWER_ONLY,
        lambda w, *_: {"evcc/site/battery/power": w},
    ),
    "shelly pm": (
        "shelly-pm, topic: s",
        grid_w,
        COUNTS,
        lambda *state: {"s/status/pm1:0": shelly_pm(*state)},
        ("s/online", "false"),
    ),
    "shelly 2pm events": (
        "shelly-pm, topic: 's/status/switch:1'",
        grid_w,
        COUNTS,
        lambda *state: {
            "s/events/rpc": {"params": {"switch:0": {"apower": 9}, "switch:1": shelly_pm(*state)}}
        },
        ("s/online", "false"),
    ),
    "shelly em gen4": ("shelly-gen4, topic: s", grid_w, COUNTS, shelly_em, ("s/online", "false")),
    "opendtu": ("opendtu, topic: solar", sun_w, COUNTS, opendtu, ("solar/dtu/status", "offline")),
    "opendtu inverter": (
        "opendtu, topic: solar/116100000001",
        sun_w,
        COUNTS,
        lambda w, i, _: {"solar/116100000001/0/power": w, "solar/116100000001/0/yieldtotal": i},
    ),
    "ahoy": ("ahoydtu, topic: inv", sun_w, COUNTS, ahoy, ("inv/mqtt", "not connected")),
    "ahoy inverter": ("ahoydtu, topic: inv/roof", sun_w, COUNTS, ahoy),
    "ahoy json": (
        "ahoydtu, topic: inv/roof/ch0",
        sun_w,
        COUNTS,
        lambda w, i, _: {"inv/roof/ch0": {"P_AC": w, "YieldTotal": i}},
    ),
    **{
        f"solar-assistant {name}": (
            f"solar-assistant, topic: sa/total/{name}_power/state",
            flow,
            POWER_ONLY,
            lambda w, *_, name=name, sign=sign: {f"sa/total/{name}_power/state": sign * w},
        )
        for name, flow, sign in [
            ("load", house_w, 1),
            ("grid", grid_w, 1),
            ("pv", sun_w, 1),
            ("battery", battery_w, -1),
        ]
    },
    "givtcp load": (
        "givtcp, topic: GivEnergy/CE1",
        house_w,
        POWER_ONLY,
        lambda w, *_: {f"{GIV}Load_Power": w},
    ),
    "givtcp grid": (
        f"givtcp, topic: {GIV}Grid_Power",
        grid_w,
        COUNTS,
        lambda w, i, e: {
            f"{GIV}Grid_Power": -w,
            GIV_TOTAL.format("Import"): i // 0.1 / 10,
            GIV_TOTAL.format("Export"): e // 0.1 / 10,
        },
    ),
    "givtcp solar": (
        f"givtcp, topic: {GIV}PV_Power",
        sun_w,
        COUNTS,
        lambda w, i, _: {f"{GIV}PV_Power": w, GIV_TOTAL.format("PV"): i // 0.1 / 10},
    ),
    "givtcp battery": (
        f"givtcp, topic: {GIV}Battery_Power",
        battery_w,
        POWER_ONLY,
        lambda w, *_: {f"{GIV}Battery_Power": w},
    ),
    "openwb home": (
        "openwb, topic: openWB",
        house_w,
        POWER_ONLY,
        lambda w, *_: {"openWB/counter/set/home_consumption": w},
    ),
    **{
        f"openwb {name}": (
            f"openwb, topic: openWB/{name}/get/power",
            flow,
            COUNTS,
            lambda w, i, e, name=name, sign=sign: {
                f"openWB/{name}/get/power": sign * w,
                f"openWB/{name}/get/imported": 1e3 * (i if sign > 0 else e),
                f"openWB/{name}/get/exported": 1e3 * (e if sign > 0 else i),
            },
        )
        for name, flow, sign in [
            ("counter/0", grid_w, 1),
            ("chargepoint", car_w, 1),
            ("pv", sun_w, -1),
            ("bat", battery_w, -1),
        ]
    },
    "openevse": (
        "openevse, topic: openevse-55ad",
        car_w,
        COUNTS,
        lambda w, i, _: {"openevse-55ad/power": w, "openevse-55ad/total_energy": i},
        ("openevse/announce/55ad", {"state": "disconnected"}),
    ),
    "vzlogger": (
        "vzlogger, topic: vz/chn0/raw, power: {unit: W}, energy: {topic: vz/chn1/raw, unit: Wh},"
        " energy_export: {topic: vz/chn2/raw, unit: Wh}",
        grid_w,
        COUNTS,
        lambda w, i, e: {"vz/chn0/raw": w, "vz/chn1/raw": i * 1e3, "vz/chn2/raw": e * 1e3},
    ),
    "heishamon": ("heishamon, topic: hp", house_w, POWER_ONLY, heishamon, ("hp/LWT", "Offline")),
    "heishamon k series": (
        "heishamon, topic: hp",
        house_w,
        POWER_ONLY,
        lambda w, *_: heishamon(w, extra=True),
        ("hp/LWT", "Offline"),
    ),
}


@pytest.mark.parametrize("name", DEVICES)
def test_a_day_adds_up_hour_by_hour_and_its_outage_is_no_reading(name):
    source, flow_w, has_counters, messages, *wills = DEVICES[name]
    gateway = Gateway(f"{{device: {source}}}")
    in_kwh, out_kwh = 5000.0, 1000.0
    for at_s in range(0, 24 * HOUR_S + 1, STEP_S):
        watts = flow_w(at_s)
        sent = messages(watts, round(in_kwh, 3), round(out_kwh, 3)).items()
        if OUTAGE_S[0] <= at_s < OUTAGE_S[1]:
            sent = wills if at_s == OUTAGE_S[0] else ()
        for topic, payload in sent:
            gateway.send(at_s, payload, topic)
        if at_s % 300 == 0:
            gateway.drain(at_s)
        if at_s == RESTART_S:
            gateway.restart()
        in_kwh += max(watts, 0) * STEP_S / HOUR_S / 1000
        out_kwh += max(-watts, 0) * STEP_S / HOUR_S / 1000

    def true_wh(start_s, end_s):
        return sum(map(flow_w, range(start_s, end_s, STEP_S))) * STEP_S / HOUR_S

    for start_s in [hour * HOUR_S for hour in range(24) if hour not in (15, 16)]:
        span = (start_s, start_s + HOUR_S)
        assert gateway.wh(*span) == approx(true_wh(*span), abs=100), start_s / HOUR_S
        assert gateway.covered_s(*span) >= HOUR_S - 2 * STEP_S
    assert gateway.covered_s(*OUTAGE_S) <= 300
    lost_wh = 0 if has_counters else true_wh(*OUTAGE_S)
    assert gateway.wh() == approx(true_wh(0, 24 * HOUR_S) - lost_wh, abs=100)
    health = gateway.health(24 * HOUR_S)
    assert health.warnings == []
    assert health.rejected == 0 or name == "heishamon k series"


def test_a_total_that_is_set_back_once_during_export_is_not_taken_for_net():
    gateway = Gateway("{device: tasmota, topic: tele/m, power: false}")
    totals = [(900.0, 50.0), (899.99, 50.1)] + [(899.99, 50.2 + n / 10) for n in range(8)]
    reports = [{"ENERGY": {"Total": kwh, "ExportActive": out}} for kwh, out in totals]

    gateway.send_every(300, reports, topic="tele/m/SENSOR")

    assert gateway.wh() == approx(-900, abs=11)


def test_vzlogger_may_stamp_its_values_in_milliseconds():
    gateway = Gateway("{device: vzlogger, topic: vz/chn0/raw, power: {unit: W}}")
    for at_s in range(0, 601, 10):
        gateway.send(at_s + 40, {"timestamp": (T0 + at_s) * 1000, "value": 600}, "vz/chn0/raw")

    assert gateway.drain(640).slots("measured_wh", 0, 600) == approx([50, 50])
