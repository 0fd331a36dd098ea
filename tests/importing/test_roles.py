"""Which columns belong to a role, and files whose shape belies the role that they are given.

The home is simulated. The headers are those of inverters' portals and of Home Assistant.
"""

from datetime import UTC

import numpy as np
import pytest

from dayshape.errors import UserError
from dayshape.importing.readers.columns import choose_flows
from dayshape.importing.vocabulary import unit_in
from tests.support.history_files import JUNE, times, uneven_wh

HOURS = times(JUNE, 48)
LOAD = np.array(uneven_wh(48))
SUN = np.maximum(0, 4000 - 110 * (np.arange(48) % 24 - 13) ** 2)
BATTERY = (LOAD - SUN) // 3
GRID = LOAD - SUN - BATTERY
BOUGHT, SOLD, GIVEN, STORED = (flow.clip(0) for flow in (GRID, -GRID, BATTERY, -BATTERY))


def table(header, *columns):
    rows = zip(HOURS, *columns, strict=True)
    return [header, *(",".join([t.isoformat(), *map(str, values)]) for t, *values in rows)]


def entity(name, values):
    rows = zip(times(JUNE, len(values), 10), values, strict=True)
    return ["entity_id,state,last_changed", *(f"{name},{v},{t.isoformat()}" for t, v in rows)]


def counted(wh):
    return 7_000_000 + np.cumsum(wh) - wh


# For the grid, the panels, the battery and the load: what is added, and what is subtracted.
PORTALS = {
    "Netzbezug;Netzeinspeisung;Stromverbrauch;Akkubeladung;Akkuentnahme;Stromerzeugung": (
        "+-....", ".....+", "...-+.", "..+...",
    ),
    "Solarproduktion;Batterie Laden;Batterie Entladen;Netzeinspeisung;Netzbezug;Hausverbrauch": (
        "...-+.", "+.....", ".-+...", ".....+",
    ),
    "Produced;Consumed;Exported to Grid;Imported from Grid;Stored in batteries;Discharged": (
        "..-+..", "+.....", "....-+", ".+....",
    ),
    "pvPower;loadsPower;feedinPower;gridConsumptionPower;batChargePower;batDischargePower": (
        "..-+..", "+.....", "....-+", ".+....",
    ),
    "Grid to battery;Grid to consumers;PV to battery;PV to grid;PV to home;Battery to home": (
        "++.-..", "..+++.", "-.-..+", ".+..++",
    ),
}  # fmt: skip


@pytest.mark.parametrize("header", PORTALS)
def test_each_role_takes_its_own_columns_of_a_portals_file(header):
    for role, signs in zip(("grid", "solar", "battery", "load"), PORTALS[header], strict=True):
        expected = {n: int(f"{sign}1") for n, sign in enumerate(signs) if sign != "."}
        assert choose_flows(header.split(";"), role) == expected, role


@pytest.mark.parametrize(
    "header", ["Verbruik van het net;Teruglevering", "Energie A+;Energie A-", "Usage;Feed-in"]
)
def test_export_is_subtracted_whatever_it_is_called(header):
    assert choose_flows(header.split(";"), "grid") == {0: 1, 1: -1}


@pytest.mark.parametrize(
    ("header", "role"),
    [
        ("Import;Export;Verbrauch;Sonne", "solar"),
        ("Import;Export;Solar", "battery"),
        ("Import;Export;Solar", "load"),
        ("Consumption;Total given to us", "grid"),
        ("Consumption;Export;Kauf", "grid"),
        ("House;Heat pump", "part"),
        ("Battery charge;Battery discharge;EV", "exclude"),
        ("Heat pump consumption;Import;Export", "load"),
        ("Heat delivered", "grid"),
    ],
)
def test_another_flow_never_stands_in_for_one_that_is_not_recognised(header, role):
    with pytest.raises(UserError, match="--column"):
        choose_flows(header.split(";"), role)


def test_a_kilo_is_never_lost_to_the_letters_before_it(home):
    assert unit_in("totalkWh") is None
    with pytest.raises(UserError, match="not one of electric energy"):
        home.load(table("time,value,unit", LOAD, ["\x1b[31mkWh"] + ["kWh"] * 47))


ASSUMED = {"role_assumed": True}
BELIED = {
    "sun's counter": ("hardly at night", table("time,Wh", counted(SUN)), ASSUMED),
    "sun as plain power": ("hardly at night", table("timestamp,power_w", SUN), ASSUMED),
    "sun as delivered": ("hardly at night", table("time,Delivered Wh", SUN), ASSUMED),
    "sun as export": ("never imports", table("time,Import Wh,Export Wh", 0 * SUN, SUN), ASSUMED),
    "swapped": ("--invert", table("time,Delivered Wh,Received Wh", SOLD, BOUGHT), ASSUMED),
    "appliance": ("'heat pump'", table("time,Heat pump import Wh", counted(LOAD)), ASSUMED),
    "sun by column": (
        "'pv'",
        table("time,PV Wh,Grid Wh", LOAD, GRID),
        {"column": ("2",), **ASSUMED},
    ),
    "export uncounted": ("shows export", table("time,Total Wh,W", counted(BOUGHT), GRID), {}),
    "sun as load": ("--role solar", table("time,Wh", SUN), {"role": "load"}),
    "grid as load": (
        "--role grid",
        table("time,Import Wh,Export Wh", BOUGHT, SOLD),
        {"role": "load"},
    ),
    "use as sun": ("at night", table("time,Consumption Wh", LOAD), {"role": "solar"}),
    "battery backwards": ("--invert", table("time,Battery Wh", -BATTERY), {"role": "battery"}),
    "power as energy": ("as power does", entity("sensor.a", LOAD), {"unit": ("Wh",)}),
    "counter as power": ("running total", entity("sensor.a", range(300)), {"unit": ("W",)}),
}


@pytest.mark.parametrize("case", BELIED)
def test_a_file_whose_shape_belies_it_is_asked_about(home, case):
    question, lines, options = BELIED[case]
    with pytest.raises(UserError, match=question):
        home.load(lines, **options)


def test_a_counter_of_yield_does_not_hide_the_power_of_the_grid(home):
    home.load(table("time,E-Total Wh,Grid W,Load W", counted(SUN), GRID, LOAD), **ASSUMED)

    assert home.hourly_wh() == GRID.tolist()


@pytest.mark.parametrize(
    ("role", "wh"), [("grid", GRID), ("solar", SUN), ("battery", BATTERY), ("load", LOAD)]
)
def test_the_download_of_home_assistants_energy_dashboard(home, role, wh):
    sensors = {
        "sensor.low,grid_consumption": BOUGHT // 2,
        "sensor.high,grid_consumption": BOUGHT - BOUGHT // 2,
        "sensor.sold,grid_return": SOLD,
        "sensor.roof,solar_production": SUN,
        "sensor.a,battery_in": STORED,
        "sensor.b,battery_out": GIVEN,
        "sensor.oven_import,device_consumption": LOAD // 9,
        ",calculated_solar_to_grid": SOLD,
        ",calculated_total_consumption": LOAD,
    }
    header = ",".join(f"{t.astimezone(UTC):%FT%T}.000Z" for t in HOURS)
    rows = [f"{name},Wh,{','.join(map(str, values))}" for name, values in sensors.items()]

    meter = home.load([f"entity_id,type,unit,{header}", *rows], role=role).meter

    assert (meter.start, meter.energy_kwh) == (JUNE, pytest.approx(wh.sum() / 1000))


@pytest.mark.parametrize(
    ("header", "more"),
    [(["All times are in UTC", "start,Wh"], ""), (["start,Wh,Timezone"], ",UTC")],
)
def test_a_zone_stated_in_a_sentence_or_a_column_is_used(home, header, more):
    rows = [f"{t.astimezone(UTC):%F %R},{wh}{more}" for t, wh in zip(HOURS, LOAD, strict=True)]

    assert home.load([*header, *rows]).meter.start == JUNE


def test_a_loads_own_meter_may_have_an_idle_register_of_export(home):
    home.load(table("time,Import Wh,Export Wh", LOAD, 0 * LOAD), role="load")

    assert home.hourly_wh() == LOAD.tolist()


@pytest.mark.parametrize(
    ("name", "scale", "factor"),
    [
        ("Use (0.1 Wh)", None, 0.1),
        ("use_0.01_kWh", None, 10),
        ("Use (0.1 Wh)", 2, 2),
        ("Wh*100", 0.1, 0.1),
        ("1.8.0 Wh", None, 1),
        ("SolaX X1 3x230V import Wh/10min", None, 1),
    ],
)
def test_a_factor_in_a_name_is_applied(home, name, scale, factor):
    meter = home.load(table(f"time,{name}", LOAD), scale=scale).meter

    assert meter.energy_kwh == pytest.approx(factor * LOAD.sum() / 1000, abs=0.01)


@pytest.mark.parametrize(
    "name", ["Wh x10", "kWh*100", "Use [100 Wh]", "use_100_Wh", "1/10 kWh", "10^3 Wh"]
)
def test_a_factor_that_may_go_either_way_is_asked_about(home, name):
    with pytest.raises(UserError, match="--scale"):
        home.load(table(f"time,{name}", LOAD))


@pytest.mark.parametrize(
    ("header", "pattern"),
    [
        ("Year,Month,Day,Hour", "%Y,%-m,%-d,%-H"),
        ("Tag,Monat,Jahr,Stunde,Minute", "%d,%m,%Y,%-H,%-M"),
        ("Year,Month,Day,Hour", "%Y,%b,%-d,%-H"),
        ("YEAR,MO,DY,Time", "%Y,%m,%d,%R"),
        ("Date,Time,AM/PM", "%F,%-I:%M,%p"),
        ("Date,Hour,Minute,", "%F,%-I,%-M,%p"),
        ("Date,Hour,Half", "%F,%-I,%p"),
    ],
)
def test_a_time_in_several_columns(home, header, pattern):
    rows = [f"{t:{pattern}},{wh}" for t, wh in zip(HOURS, LOAD, strict=True)]

    assert home.load(["Meter 7", f"{header},Wh", *rows]).meter.start == JUNE
    assert home.hourly_wh() == LOAD.tolist()


def test_the_note_on_a_backwards_file_names_the_option_that_mends_it(home):
    path = home.write(table("time,Wh", -LOAD))

    notes = " ".join(home.load_paths(path).changes.notes)
    home.load_paths(path, invert=True)

    assert "again with --invert" in notes
    assert "invert: true" not in notes
    assert home.hourly_wh() == LOAD.tolist()


def test_a_factor_in_a_column_or_a_row_of_units_is_applied(home):
    header, *rows = table("time,value", LOAD)

    for lines in ([header, ",0.1 Wh", *rows], table("time,value,unit", LOAD, ["0.1 Wh"] * 48)):
        assert home.load(lines).meter.energy_kwh == pytest.approx(LOAD.sum() / 10_000, abs=0.01)
