import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from dayshape.config.sources import MeterSource, live_channels
from dayshape.house.catalogue import Catalogue, MeterTerm, source_of
from dayshape.house.derivation import Derivation
from dayshape.metering.bookings import spread
from dayshape.records.readings import HOUSE, SlotDay

HOUR = 3600


def channel(*stretches, step_s=10, bridged=False):
    """Build a day from (first hour, last hour, watts)."""
    days = {0: SlotDay()}
    for start_h, end_h, watts in stretches:
        spread(days, start_h * HOUR, end_h * HOUR, watts * (end_h - start_h), step_s, bridged)
    return days[0]


def meters(*names):
    return [MeterSource(role=name.split("/")[0], topic=name.split("/")[1]) for name in names]


def house(channels, *also_configured):
    catalogue = Catalogue()
    for name in [*channels, *also_configured]:
        source = catalogue.add(source_of(name))
        source.terms += [MeterTerm(0, 0)] if source.kind == "live" else []
    catalogue.take_zone("UTC")
    return (
        Derivation(catalogue, lambda day: {} if day else channels).series(0).get(HOUSE, SlotDay())
    )


def watts(day, hour):
    slot = round(hour * 12)
    known_s = day.covered_s[slot] + day.bridged_s[slot]
    return (day.measured_wh[slot] + day.bridged_wh[slot]) * HOUR / known_s if known_s else None


def test_load_is_grid_plus_solar_plus_battery_less_the_excluded():
    day = house(
        {
            "grid/g": channel((0, 24, 900)),
            "solar/s": channel((0, 24, 3000)),
            "battery/b": channel((0, 24, -1000)),
            "exclude/car": channel((0, 24, 2500)),
        }
    )

    assert list(day.measured_wh) == approx([400 / 12] * 288, rel=1e-4)
    assert list(day.covered_s) == [300] * 288


def test_load_meters_are_summed_and_the_grid_is_then_not_needed():
    channels = {"load/a": channel((0, 24, 300)), "load/b": channel((0, 12, 200))}
    day = house({**channels, "grid/g": channel((0, 24, 50)), "exclude/e": channel((0, 24, 100))})

    assert (watts(day, 6), watts(day, 18)) == (approx(400), None)


def test_a_grid_phase_that_is_silent_all_day_leaves_a_gap():
    assert sum(house({"grid/l1": channel((0, 24, 300))}, "grid/l2").covered_s) == 0


def test_a_sleeping_inverter_and_an_idle_charger_make_no_gap():
    solar = channel((7.01, 8, 30), (8, 16, 2000), (16, 17.02, 20))
    grid = channel((0, 8, 400), (8, 16, -1600), (16, 20, 400), (20, 22, 7400), (22, 24, 400))

    day = house({"grid/g": grid, "solar/s": solar, "exclude/car": channel((20, 22, 7000))})

    assert list(day.covered_s) == approx([300] * 288)
    assert [watts(day, hour) for hour in (3, 12, 21, 23)] == approx([400] * 4, rel=1e-4)


def test_sources_that_have_not_spoken_today_are_idle():
    day = house({"grid/g": channel((0, 4, 400))}, "solar/s", "battery/b", "exclude/car")

    assert sum(day.covered_s) == 4 * HOUR


def test_an_inverter_that_fails_in_sunshine_leaves_a_gap():
    day = house({"grid/g": channel((0, 24, 100)), "solar/s": channel((7, 8, 20), (8, 11, 2000))})

    assert [watts(day, hour) for hour in (3, 12, 22)] == [approx(100), None, approx(100)]


def test_export_while_the_solar_meter_is_dead_is_a_gap_and_not_negative_load():
    day = house({"grid/g": channel((0, 9, 300), (9, 15, -900), (15, 24, 300))}, "solar/s")

    assert [watts(day, hour) for hour in (2, 12)] == [approx(300), None]


def test_a_charger_that_drops_out_while_charging_leaves_a_gap_until_the_charge_ends():
    grid = channel((0, 4, 7400), (4, 24, 400))

    day = house({"grid/g": grid, "exclude/car": channel((0, 1, 7000))})

    assert [watts(day, hour) for hour in (2, 5)] == [None, approx(400)]


def test_a_bridged_source_makes_the_sum_bridged():
    day = house({"grid/g": channel((0, 24, 500), bridged=True), "solar/s": channel((0, 24, 300))})

    assert (sum(day.covered_s), sum(day.bridged_wh)) == approx((0, 24 * 800))


def test_a_file_and_live_readings_are_never_added_and_the_finer_wins():
    live = channel((6, 12, 500), (12, 12.05, 500))

    day = house({"grid/g": live, "grid/file": channel((0, 18, 450), step_s=1800)})

    assert [watts(day, hour) for hour in (3, 9, 12, 15)] == approx([450, 500, 450, 450])


def test_a_measured_file_beats_a_bridged_outage():
    live = channel((0, 24, 500), bridged=True)

    assert watts(house({"grid/g": live, "grid/file": channel((0, 24, 450))}), 3) == approx(450)


def test_the_export_of_a_home_without_a_solar_source_stays_negative():
    grid = channel((0, 10, 300), (10, 14, -900), (14, 24, 300))

    day = house({"grid/g": grid, "exclude/car": channel((11, 12, 1000), (12, 13, 0))})

    assert [watts(day, hour) for hour in (10, 11)] == approx([-900, -1900])


@given(st.floats(-280, 280), st.floats(1000, 11_000), st.sampled_from(["exclude", "battery"]))
def test_meters_out_of_step_never_make_load_negative_or_change_its_total(lag_s, other_w, role):
    grid = channel((0, 10, 400), (10, 12, 400 + other_w), (12, 24, 400), step_s=300)
    start_h, end_h, sign = 10 + lag_s / HOUR, 12 + lag_s / HOUR, 1 if role == "exclude" else -1
    other = channel((0, start_h, 0), (start_h, end_h, sign * other_w), (end_h, 24, 0), step_s=300)

    day = house({"grid/g": grid, f"{role}/x": other})

    assert min(day.measured_wh) >= 0
    assert sum(day.measured_wh) == approx(24 * 400, rel=1e-3)


def test_every_meter_gets_a_channel_of_its_own():
    names = live_channels(meters("grid/a", "grid/a", "solar/a", "grid/file"))

    assert len({*names, "grid/file"}) == 5


def test_an_inverter_that_starts_and_stops_at_once_is_asleep_if_the_grid_takes_over():
    grid = channel((0, 8.03, 350), (8.03, 15.05, -1450), (15.05, 24, 350))

    day = house({"grid/g": grid, "solar/s": channel((8.03, 15.05, 1800))})

    assert list(day.covered_s) == approx([300] * 288)
    assert list(day.measured_wh) == approx([350 / 12] * 288, rel=1e-4)


@pytest.mark.parametrize(("grid_w", "load_w"), [(450, approx(450)), (50, None)])
def test_a_battery_that_falls_silent_is_idle_only_if_the_grid_takes_over(grid_w, load_w):
    grid = channel((0, 5, 50), (5, 24, grid_w))

    assert watts(house({"grid/g": grid, "battery/b": channel((0, 5, 400))}), 9) == load_w


def test_a_solar_meter_that_is_silent_for_a_whole_day_keeps_the_energy_as_unmeasured():
    day = house({"grid/g": channel((0, 24, 250))}, "solar/s")

    assert (watts(day, 12), day.covered_s[144]) == (approx(250), 0)


def test_a_battery_charging_from_nowhere_shows_that_the_solar_meter_is_dead():
    battery = channel((0, 10, 300), (10, 14, -1200), (14, 24, 300))

    day = house({"grid/g": channel((0, 24, 0)), "battery/b": battery}, "solar/s")

    assert [watts(day, hour) for hour in (2, 12)] == [approx(300), None]


def test_a_battery_that_exports_at_night_is_not_the_sun():
    grid, battery = channel((0, 2, -2000), (2, 6, 300)), channel((0, 2, 2300), (2, 6, 0))

    assert watts(house({"grid/g": grid, "battery/b": battery}, "solar/s"), 1) == approx(300)


@pytest.mark.parametrize(("load_w", "first_w"), [(500, 200), (900, 900)])
def test_an_hourly_load_file_yields_to_a_finer_grid_that_shows_the_same_load(load_w, first_w):
    grid = channel((0, 0.5, 200), (0.5, 1, 800))

    day = house({"grid/file": grid, "load/file": channel((0, 2, load_w), step_s=HOUR)})

    assert [watts(day, hour) for hour in (0, 1.5)] == approx([first_w, load_w])


def test_a_charge_that_ends_within_a_slot_leaves_that_slot_whole():
    grid = channel((0, 2.04, 7400), (2.04, 24, 400))

    day = house({"grid/g": grid, "exclude/car": channel((0, 2.04, 7000))})

    assert list(day.measured_wh) == approx([400 / 12] * 288, rel=1e-3)
