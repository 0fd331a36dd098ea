"""Power readings: how long each holds, and what is never booked."""

from datetime import date, datetime

import pytest
from pytest import approx

from dayshape.records.readings import midnight_s
from tests.support.metering import BOTH, POWER, T0, Gateway

HOUR = 3600
ON_CHANGE = "{topic: m, power: {unit: W}, on_change: true, availability: {topic: up}}"


def test_kilowatts_are_converted():
    assert Gateway("{topic: m, power: {unit: kW}}").send_every(60, [2.25] * 61).wh() == approx(2250)


@pytest.mark.parametrize(
    "bad", ["-8388608", "nan", "inf", "1e999", "true", "[1, 2]", "{", b"\xff\xfe", ""]
)
def test_a_bad_value_is_counted_and_costs_nothing_else(bad):
    gateway = Gateway(POWER).send_every(10, [720, bad, 720, 720])

    assert (gateway.wh(), gateway.covered_s()) == approx((6, 30))
    assert gateway.health(30).rejected == 1


@pytest.mark.parametrize("source", [POWER, ON_CHANGE])
def test_values_are_held_and_never_ramped(source):
    gateway = Gateway(source)
    for at_s, watts in [(0, 0), (5 * HOUR, 3000), (5 * HOUR + 240, 0)]:
        gateway.send(at_s, watts)

    assert gateway.drain(5 * HOUR + 240).wh() == approx(200)


def test_a_source_that_reports_changes_holds_until_it_goes_offline():
    gateway = Gateway(ON_CHANGE)
    gateway.send(0, 500)
    assert gateway.drain(HOUR).wh() == approx(500)

    gateway.send(2 * HOUR, "Offline", topic="up")

    assert (gateway.drain(5 * HOUR).wh(), gateway.covered_s()) == approx((1000, 2 * HOUR))
    assert gateway.health(5 * HOUR).state == "offline"


def test_a_held_value_does_not_outlive_a_restart():
    gateway = Gateway(ON_CHANGE).send_every(60, [600, 600])
    gateway.restart()

    assert gateway.send_every(60, [100], start_s=HOUR).wh() == approx(10)


@pytest.mark.parametrize("source", [POWER, ON_CHANGE])
def test_a_retained_value_books_nothing_and_goes_stale(source):
    gateway = Gateway(source)
    gateway.send(0, 1900, retained=True)

    assert gateway.drain(HOUR).days == {}
    assert gateway.health(HOUR).state == "stale"


def test_unknown_is_a_gap_and_not_a_zero():
    gateway = Gateway(POWER).send_every(60, [900] * 20 + ["unknown"] * 40)

    assert (gateway.wh(), gateway.covered_s()) == approx((300, 1200))


def test_a_meter_that_falls_silent_is_held_for_one_step():
    gateway = Gateway(POWER).send_every(10, [360] * 30)
    gateway.drain(HOUR).send_every(10, [360], start_s=2 * HOUR)

    assert (gateway.wh(), gateway.covered_s()) == approx((30, 300))


def test_a_backlog_without_times_adds_no_energy():
    gateway = Gateway(POWER).send_every(10, [360] * 30)
    gateway.send_every(0.0001, [9000] * 300 + [360], start_s=HOUR)
    gateway.send_every(10, [360] * 3, start_s=HOUR + 10)

    assert gateway.wh() == approx(33, abs=0.1)


def test_a_direction_flag_that_trails_the_power_is_corrected():
    gateway = Gateway("{device: zigbee2mqtt, topic: z/clamp}")
    sent = [(150, "producing"), (2400, "producing"), (2390, "consuming"), (2390, "consuming")]

    gateway.send_every(10, [{"power_a": w, "energy_flow_a": way} for w, way in sent], 0, "z/clamp")

    assert gateway.wh() == approx((-150 + 2400 + 2390) / 360)


def test_a_true_change_of_direction_is_left_alone():
    gateway = Gateway("{device: zigbee2mqtt, topic: z/clamp}")
    sent = [(900, "producing"), (910, "producing"), (905, "consuming"), (905, "consuming")]

    gateway.send_every(10, [{"power_a": w, "energy_flow_a": way} for w, way in sent], 0, "z/clamp")

    assert gateway.wh() == approx((-900 - 910 + 905) / 360)


@pytest.mark.parametrize(("day", "hours"), [(date(2026, 3, 29), 23), (date(2026, 10, 25), 25)])
def test_local_stamps_fill_every_slot_of_a_day_on_which_clocks_change(day, hours):
    gateway = Gateway("{topic: m, power: {field: w, unit: W}, time: {field: t}}")
    zone = gateway.config.home.timezone
    start_s = midnight_s(day, zone) - T0
    for at_s in range(start_s, start_s + hours * HOUR, 300):
        local = datetime.fromtimestamp(T0 + at_s, zone).strftime("%Y-%m-%dT%H:%M:%S")
        gateway.send(at_s + 1, {"t": local, "w": 1200})

    gateway.drain(start_s + 30 * HOUR)

    assert [wh for wh in gateway.slots("measured_wh") if wh] == approx([100] * 12 * hours)
    assert gateway.health(start_s + hours * HOUR).warnings == []


def test_inverting_turns_a_backwards_clamp_round():
    source = "{topic: m, role: solar, invert: true, power: {unit: W}}"

    assert Gateway(source).send_every(60, [-600] * 11).wh() == approx(100)


def test_an_error_code_is_not_shown_as_the_meters_power():
    gateway = Gateway(BOTH).send_every(10, [{"w": -8_388_608, "kwh": 12}])

    assert gateway.intake.feeds[0].shown() == {"energy": 12_000}
