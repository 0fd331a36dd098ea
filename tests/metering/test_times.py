"""Late, repeated and shuffled readings, and clocks that are wrong."""

import random

import pytest
from pytest import approx

from tests.support.metering import BOTH, POWER, STAMPED, T0, Gateway

HOUR, DAY = 3600, 86_400


@pytest.mark.parametrize("drain_every", [10_000, 700, 8])
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_burst_of_minute_means_gives_the_files_energy(shuffled, drain_every):
    rng = random.Random(4)
    rows = {t: rng.uniform(80, 4000) for t in range(0, DAY, 60) if rng.random() > 0.03}
    order = list(rows) * 2
    if shuffled:
        rng.shuffle(order)
    gateway = Gateway(STAMPED)

    for n, t in enumerate(order, 1):
        gateway.send(DAY + HOUR + n / 1000, {"t": T0 + t, "w": rows[t]})
        assert gateway.intake.has_late_readings
        if n % drain_every == 0:
            gateway.drain(DAY + HOUR + n / 1000, mid_burst=True)
    gateway.drain(DAY + HOUR + 10)

    assert gateway.wh(0, DAY) == approx(sum(rows.values()) / 60, rel=1e-5)
    assert gateway.covered_s() == approx(60 * len(rows))
    assert not gateway.intake.has_late_readings


@pytest.mark.parametrize("drain_every", [10_000, 200, 7])
def test_a_shuffled_burst_of_counter_readings_gives_the_counters_rise(drain_every):
    rng = random.Random(5)
    order = list(range(600))
    rng.shuffle(order)
    gateway = Gateway(STAMPED)

    for sent, n in enumerate(order, 1):
        gateway.send(DAY, {"t": T0 + 60 * n, "kwh": 70 + n * n / 1e5})
        if sent % drain_every == 0:
            gateway.drain(DAY, mid_burst=True)
    gateway.drain(DAY)

    assert gateway.wh() == approx(599**2 / 100, rel=1e-4)
    assert gateway.covered_s() + gateway.bridged_s() == approx(599 * 60)


def test_a_replay_after_a_restart_changes_nothing():
    gateway = Gateway(STAMPED)
    readings = [{"t": T0 + 60 * n, "w": 600, "kwh": 3 + n / 100} for n in range(100)]
    before_wh = gateway.send_every(0.01, readings, DAY).wh()
    gateway.restart()

    assert gateway.send_every(0.01, readings, DAY + 60).wh() == approx(before_wh)


def test_late_readings_give_an_outage_its_shape_and_keep_its_total():
    def reading(minute):
        return {"t": T0 + 60 * minute, "kwh": 3 + max(minute - 60, 0) / 10 + minute / 1000}

    gateway = Gateway(STAMPED).send_every(60, map(reading, range(11)))
    gateway.send_every(60, [reading(70)], start_s=70 * 60)
    assert gateway.bridged_s() == approx(HOUR)

    for minute in range(11, 70):
        gateway.send(71 * 60, reading(minute))
    gateway.drain(71 * 60)

    assert gateway.wh() == approx(1070)
    assert (gateway.covered_s(), gateway.bridged_s()) == approx((70 * 60, 0), abs=0.01)
    assert gateway.wh(HOUR, 70 * 60) == approx(1010, rel=0.1)


@pytest.mark.parametrize("stamp", ["1970-01-01T00:07:00", 0, "2031-01-01T00:00:00Z", "soon"])
def test_an_impossible_stamp_gives_way_to_arrival_time(stamp):
    gateway = Gateway(STAMPED).send_every(60, [{"t": stamp, "w": 300}] * 11)

    assert list(gateway.days) == [T0 // DAY]
    assert gateway.wh(0, 600) == approx(50)
    assert "arrival time" in gateway.health(600).warnings[0]


@pytest.mark.parametrize(
    "stamp", [T0, T0 * 1000, f"{T0}.0", "2026-01-15 01:00", "20260115T000000Z"]
)
def test_stamps_are_read_in_their_usual_spellings(stamp):
    gateway = Gateway(STAMPED)
    gateway.send(HOUR, {"t": stamp, "kwh": 1})
    gateway.send(HOUR, {"t": T0 + 300, "kwh": 1.1})

    assert gateway.drain(HOUR).wh(0, 300) == approx(100)


def test_a_source_in_the_wrong_zone_gets_arrival_time_and_keeps_it_over_a_restart():
    gateway = Gateway(STAMPED)
    for n in range(60):
        if n == 30:
            gateway.restart()
        gateway.send_every(60, [{"t": T0 + 60 * n, "w": 600}], start_s=HOUR + 60 * n)

    assert gateway.wh(HOUR + 300, HOUR + 3300) == approx(500)
    assert gateway.wh(300, HOUR) == 0
    assert "1.00 h behind" in gateway.health(2 * HOUR).warnings[0]


def test_means_stamped_with_their_start_are_not_a_wrong_clock():
    readings = [{"t": T0 + 900 * n, "w": 400} for n in range(8)]

    gateway = Gateway(STAMPED).send_every(900, readings, start_s=902)

    assert gateway.wh(0, 2 * HOUR) == approx(800)
    assert gateway.health(2 * HOUR).warnings == []


@pytest.mark.parametrize("by_s", [-30, -HOUR, -3 * DAY, 30, HOUR])
def test_a_later_clock_step_loses_no_counted_energy_and_books_no_time_twice(by_s):
    readings = [{"w": 600, "kwh": 8 + n / 100} for n in range(200)]
    gateway = Gateway(BOTH).send_every(60, readings[:100])

    gateway.intake.clock_stepped(by_s, T0 + 5950 + by_s)
    gateway.send_every(60, readings[100:], start_s=6000 + by_s)

    assert gateway.wh() == approx(1990)
    assert max(gateway.slots("covered_s")) <= 300.01


def test_a_clock_that_stays_behind_is_reported():
    gateway = Gateway(POWER).send_every(60, [100] * 3)
    gateway.restart()

    gateway.send_every(60, [100] * 3, start_s=-DAY)

    assert "gateway's clock" in gateway.health(-DAY + 180).warnings[0]


def test_a_clock_that_was_once_years_ahead_does_not_block_the_meter():
    gateway = Gateway(POWER).send_every(60, [600] * 3, start_s=900 * DAY)
    gateway.restart()
    gateway.intake.restart_meters()

    assert gateway.send_every(60, [600] * 61).wh(1800, HOUR) == approx(300)


def test_a_counter_stamped_behind_the_power_still_gives_the_total():
    gateway = Gateway(STAMPED)
    for minute in range(62):
        gateway.send(60 * minute, {"t": T0 + 60 * minute, "w": 500})
        gateway.send_every(60, [{"t": T0 + 60 * minute - 60, "kwh": 4 + minute / 100}], 60 * minute)

    assert gateway.wh(0, HOUR) == approx(600, rel=1e-4)


def test_finding_a_source_in_the_wrong_zone_invents_no_outage():
    readings = [{"t": T0 + 300 * n, "kwh": 4 + n / 10} for n in range(12)]

    gateway = Gateway(STAMPED).send_every(300, readings, start_s=HOUR)

    assert (gateway.wh(), gateway.covered_s(), gateway.bridged_s()) == approx((1100, 3300, 0))


@pytest.mark.parametrize("keys", [("w",), ("kwh",), ("w", "kwh")])
@pytest.mark.parametrize("seed", range(6))
def test_a_shuffled_burst_is_exact_although_its_first_readings_trickle_in(seed, keys):
    rng = random.Random(seed)
    watts = [rng.choice([120, 310, 2800]) for _ in range(240)] + [0]
    rows = [
        {"t": T0 + 60 * n, "w": w, "kwh": 50 + sum(watts[:n]) / 60_000} for n, w in enumerate(watts)
    ]
    rng.shuffle(rows)
    gateway = Gateway(STAMPED)

    for sent, row in enumerate(rows, 1):
        gateway.send(DAY + sent / 100, {key: row[key] for key in ("t", *keys)})
        if sent in (2, 3, 5, 9, 30, len(rows)):
            gateway.drain(DAY + sent / 100, mid_burst=sent < len(rows))

    by_slot_wh = [sum(watts[n : n + 5]) / 60 for n in range(0, 240, 5)]
    assert gateway.slots("measured_wh", 0, 4 * HOUR) == approx(by_slot_wh, abs=0.01)


@pytest.mark.parametrize("behind_s", [-200, HOUR, 3 * DAY])
@pytest.mark.parametrize("pace_s", [1, 10, 300, 900])
def test_readings_from_before_a_clock_was_found_wrong_move_to_their_arrival(pace_s, behind_s):
    readings = [{"t": T0 + pace_s * n - behind_s, "w": 3600} for n in range(10)]

    gateway = Gateway(STAMPED).send_every(pace_s, readings)

    assert gateway.wh(0, DAY) == approx(9 * pace_s, rel=1e-4)
    assert gateway.wh(-4 * DAY, 0) == approx(0, abs=0.001)


def test_a_replay_at_twice_the_live_pace_keeps_its_stamps():
    readings = [{"t": T0 + n, "w": 3600} for n in range(100)]

    assert Gateway(STAMPED).send_every(0.5, readings, DAY).wh(0, 300) == approx(100)


def test_the_end_of_an_old_burst_is_not_held_for_hours():
    readings = [{"t": T0 + 15 * n, "w": 480} for n in range(240)]

    gateway = Gateway(STAMPED[:-1] + ", on_change: true}").send_every(0.001, readings, DAY)

    assert gateway.wh() == approx(480, rel=1e-4)


def test_a_direction_flag_is_mended_in_late_readings_too():
    sent = [(150, "producing"), (2400, "producing"), (2400, "consuming"), (150, "consuming")]
    readings = [
        {"power_a": w, "energy_flow_a": way, "last_seen": T0 + 10 * n}
        for n, (w, way) in enumerate(sent)
    ]
    gateway = Gateway("{device: zigbee2mqtt, topic: z/clamp}")

    assert gateway.send_every(0.001, readings, DAY, "z/clamp").wh() == approx(4800 / 360)


@pytest.mark.parametrize("pace_s", [2, 60, 300])
@pytest.mark.parametrize("later_s", [400, HOUR, -HOUR / 2])
def test_a_wrong_clock_that_goes_wrong_by_another_amount_loses_nothing(pace_s, later_s):
    """As one that keeps UTC does, whenever the home's clocks change."""
    readings = [
        {"t": T0 + pace_s * n - HOUR - later_s * (n > 20), "w": 3600, "kwh": 7 + pace_s * n / 1000}
        for n in range(60)
    ]

    gateway = Gateway(STAMPED).send_every(pace_s, readings)

    assert (gateway.wh(), gateway.wh(0, 59 * pace_s)) == approx((59 * pace_s,) * 2, rel=1e-4)


@pytest.mark.parametrize("by_s", [5 * HOUR, 20 * DAY])
@pytest.mark.parametrize("has_passed", [False, True])
def test_time_that_the_clock_skips_is_a_gap_unless_the_counter_rose_in_it(by_s, has_passed):
    gateway = Gateway(BOTH).send_every(60, [{"kwh": 8 + n / 100} for n in range(11)])
    skipped_kwh = has_passed * by_s / 6000

    gateway.intake.clock_stepped(by_s, T0 + 610 + by_s)
    gateway.send_every(60, [{"kwh": 8.11 + skipped_kwh + n / 100} for n in range(11)], 660 + by_s)

    assert gateway.bridged_s() == approx(has_passed * (by_s + 60))
    assert gateway.wh() == approx(200 + has_passed * (by_s + 60) / 6, rel=1e-4)
