"""Counters, and the ways in which real ones go wrong."""

import base64
import random
import zlib
from itertools import accumulate

import pytest
from pytest import approx

from dayshape.metering.ledger import Ledger
from dayshape.metering.register import Traits
from tests.support.metering import BOTH, COUNTER, STAMPED, T0, Gateway, column, energy_wh

HOUR = 3600
TWO_WAY = (
    "{topic: m, energy: {field: in, unit: Wh}, energy_export: {field: out, unit: Wh}, partial: true"
)


@pytest.mark.parametrize(
    ("readings_kwh", "wh"),
    [
        pytest.param([377.21, "unavailable", 0, 377.29], 80, id="zero after a reboot"),
        pytest.param([61.5, *[0] * 110, 61.8], 300, id="zero all night"),
        pytest.param([0, 0, 0, 377.2, 377.3, 377.4], 200, id="zero from the start"),
        pytest.param([*[0] * 150, 90.2, 90.3, 90.4], 200, id="a first night of zeros"),
        pytest.param([512.3, 4.4, 512.5], 200, id="today's figure for a moment"),
        pytest.param([512.3, 4.4, 4.5, 4.6, 4.7, 512.8, 512.9], 600, id="an assumed swap undone"),
        pytest.param([512.3, 4.0, 4.5, 5.0, 512.6], 300, id="undone, having risen too fast"),
        pytest.param([48.0, 0.0, 0.03, 0.11], 110, id="reset"),
        pytest.param([7000.0, 95.0, 95.2, 95.3], 300, id="swap to a lower total"),
        pytest.param([95.0, 7000.0, 7000.2, 7000.3], 300, id="swap to a higher total"),
        pytest.param([95.0, 95.1, 9999999, 95.3], 300, id="spike"),
        pytest.param([95.0, 95.1, 98.0, 95.3, 95.4, 95.5], 500, id="spike of a plausible size"),
        pytest.param([95.0, 95.1, 98.0, 95.3, 95.4], 400, id="such a spike just before the end"),
        pytest.param([95.0, 95.1, 93.0, 93.1, 93.2, 93.3], 400, id="set back by a power cut"),
        pytest.param([17.0, -17.1, -17.2, -17.3], 0, id="sign flipped"),
        pytest.param([64.10, 64130, 64170, 64175], 75, id="kWh became Wh"),
        pytest.param([64.1, 64.2, 0.0643, 0.0644], 300, id="kWh became MWh"),
        pytest.param([39.0, 0.04, 0.09, 0.15], 110, id="a reset that resembles a unit change"),
    ],
)
def test_a_faulty_counter_gives_only_the_energy_that_was_used(readings_kwh, wh):
    assert Gateway(COUNTER).send_every(300, readings_kwh).wh() == approx(wh, abs=0.01)


def test_the_step_across_a_reset_is_a_gap_and_is_reported():
    gateway = Gateway(COUNTER).send_every(300, [48.0, 0.0, 0.03, 0.11])

    assert gateway.slots("covered_s", 0, 900) == [0, 300, 300]
    assert "reset" in gateway.health(900).warnings[0]


@pytest.mark.parametrize(
    ("readings_kwh", "word"), [([17.0, -17.1], "negative"), ([64.1, 64130, 64170], "unit")]
)
def test_a_flipped_sign_or_a_changed_unit_is_flagged(readings_kwh, word):
    health = Gateway(COUNTER).send_every(300, readings_kwh).health(600)

    assert health.rejected == 1
    assert word in health.warnings[0]


def test_an_hourly_counter_in_kwh_is_measured_at_its_own_pace():
    gateway = Gateway(COUNTER).send_every(HOUR, [20 + 0.75 * n for n in range(49)])

    assert gateway.slots("measured_wh", 0, 48 * HOUR) == approx([62.5] * 576)
    assert gateway.slots("step_s", 0, 48 * HOUR) == [HOUR] * 576
    assert gateway.bridged_s() == 0


def test_a_rise_over_an_outage_keeps_the_total_but_is_not_a_measured_shape():
    gateway = Gateway(COUNTER).send_every(60, [5 + n / 100 for n in range(11)])
    gateway.restart()
    gateway.send_every(60, [7.1], start_s=600 + 2 * HOUR)

    assert gateway.wh() == approx(2100)
    assert (gateway.covered_s(), gateway.bridged_s()) == approx((600, 2 * HOUR))


@pytest.mark.parametrize("source", [BOTH, BOTH[:-1] + ", on_change: true}"])
def test_a_brokers_backlog_is_spread_over_the_outage(source):
    gateway = Gateway(source)
    gateway.send_every(10, [{"w": 3600, "kwh": 5 + n / 100} for n in range(31)])
    gateway.intake.disconnected(T0 + 300)
    gateway.intake.connected(T0 + 7500)

    gateway.send_every(0.001, [{"w": 3600, "kwh": 5 + n / 100} for n in range(31, 751)], 7500)

    assert gateway.wh() == approx(7500, rel=1e-4)
    assert gateway.slots("bridged_wh", 600, 7500) == approx([300] * 23, rel=0.01)


def test_a_coarse_counter_gives_the_total_and_power_the_shape():
    gateway, used_wh = Gateway(BOTH), 0
    for minute in range(1441):
        watts = 1800 if 600 <= minute < 840 else 240
        gateway.send(minute * 60, {"w": watts * 1.1, "kwh": 300 + used_wh // 1000})
        gateway.drain(minute * 60)
        used_wh += watts // 60

    assert gateway.wh() == approx(12_000)
    assert gateway.covered_s() == approx(24 * HOUR)
    assert gateway.slots("measured_wh", 11 * HOUR, 13 * HOUR) == approx([150] * 24, rel=0.05)
    # A step's shape is kept until the next reading shows that no other phase has more to add.
    gateway.send(1441 * 60, {"w": 264, "kwh": 312})
    assert len(gateway.drain(1441 * 60).state) < 1000


def test_a_coarse_counter_alone_is_no_gap_and_makes_no_spikes():
    gateway = Gateway(COUNTER).send_every(300, [300 + n // 24 for n in range(289)])

    assert gateway.slots("measured_wh", 0, 24 * HOUR) == approx([1000 / 24] * 288)
    assert gateway.covered_s() == 24 * HOUR


def test_a_charge_after_a_long_rest_stays_where_it_happened():
    gateway = Gateway(COUNTER).send_every(300, [*[80.123] * 100, 81.023])

    assert gateway.wh(99 * 300, 100 * 300) == approx(900, abs=1)


def test_a_stuck_counter_that_leaps_loses_nothing():
    gateway = Gateway(COUNTER).send_every(60, [*[80.123] * 240, 85.123])

    assert gateway.wh() == approx(5000)
    assert max(gateway.slots("measured_wh")) < 110


def test_counters_that_are_not_netted_across_phases_give_the_net():
    source = BOTH[:-1] + ", energy_export: {field: out, unit: kWh}}"
    readings = [
        {"w": [-700, 650, 450], "kwh": 9 + n * 1.1 / 12, "out": 4 + n * 0.7 / 12} for n in range(13)
    ]

    gateway = Gateway(source).send_every(300, readings)

    assert gateway.slots("measured_wh", 0, HOUR) == approx([400 / 12] * 12, abs=0.01)


def test_export_shows_in_power_where_only_imports_are_counted():
    gateway = Gateway(BOTH).send_every(60, [{"w": -1200, "kwh": 55.5}] * 31)

    assert gateway.wh() == approx(-600)


def test_an_outage_while_exporting_is_bridged_although_imports_stood_still():
    source = BOTH[:-1] + ", energy_export: {field: out, unit: kWh}, on_change: true}"
    gateway = Gateway(source).send_every(60, [{"kwh": 9.001, "out": 4 + n / 100} for n in range(6)])
    gateway.send_every(60, [{"kwh": 9.001, "out": 7.05}], start_s=300 + 3 * HOUR)

    assert sum(gateway.slots("bridged_wh")) == approx(-3000)
    assert gateway.bridged_s() == approx(3 * HOUR)


def test_a_counter_in_another_unit_than_its_power_is_pointed_out():
    readings = [{"w": 900, "kwh": (5 + n * 0.075) / 1000} for n in range(6)]

    assert "check both units" in Gateway(BOTH).send_every(300, readings).health(1500).problems[0]


def test_correcting_a_unit_in_the_config_starts_the_counter_afresh():
    wrong = Gateway("{topic: m, energy: {unit: Wh}}").send_every(300, [640.0, 640.1])
    right = Gateway(COUNTER)
    right.state = wrong.state
    right.restart()

    assert right.send_every(300, [640.2, 640.3, 640.4], 600).wh() == approx(200)


# What the first release saved after 35 minutes of the meter below, with 350 Wh booked.
RELEASED_STATE = (
    "eJyb1LgsvSgzRT93yrmn2kI5U2bNYDzteCuKu4GBgWHuaYcDZgwgABLi7YUxnEAMh0gGiJT9BwjjEFzRJDCrDlkfRMgYWeOB"
    "AwwLJk6ajDARrsnBBaJiMqY5px1UIHIT55x28IO6gA4MBgaYSCQaY8Z/5PBa3IEZXmA5csILohFmNTi8Jk5GSMDtgKkYqDDB"
    "YEychOnKCXR2nUPTAQgDJen2goX+Q6MAS3A3Ly3IL08tgmtfm5qXWpReGZ9aUZBfVAKP4GUQ4dMO+x0YUIycDDWgcQEOI0AS"
    "qIaARKD5rAHIhrlpKmYEwxkIVgMAg3bp2Q=="
)


def test_a_state_saved_by_the_first_release_resumes_without_counting_twice():
    gateway = Gateway(STAMPED[:-1] + ", energy_export: {field: out, unit: kWh}}")
    gateway.state = zlib.decompress(base64.b64decode(RELEASED_STATE))
    gateway.restart()
    readings = [
        {"t": T0 + 60 * n, "w": 600, "kwh": 8 + n // 10 / 10, "out": 2.5} for n in range(61)
    ]

    for reading in readings[20:36]:  # the broker delivers these again
        gateway.send(36 * 60, reading)
    gateway.send_every(60, readings[36:], 36 * 60)

    assert (gateway.wh(), gateway.covered_s()) == approx((600 - 350, 25 * 60))


def test_a_charge_in_an_outage_is_not_spread_over_the_rest_before_it():
    gateway = Gateway(COUNTER[:-1] + ", role: exclude}").send_every(300, [70.0] * 193)
    gateway.send_every(300, [84.0], start_s=20 * HOUR)

    assert (gateway.wh(0, 16 * HOUR), sum(gateway.slots("bridged_wh"))) == approx((0, 14_000))


def test_a_file_whose_counter_is_silent_overnight_has_no_gap():
    ledger = Ledger().start(Traits(on_change=True))
    for time_s, wh in [(0, 5001), (300, 5021), (600, 5031), (12 * HOUR, 5036)]:
        ledger.counter(T0 + time_s, wh)
    days = ledger.take()

    assert energy_wh(days) == approx(35)
    assert sum(column(days, "covered_s")) == 12 * HOUR


def test_amounts_per_report_add_up_and_lost_reports_are_a_gap():
    gateway = Gateway("{topic: m, energy_interval: {unit: Wmin}}").send_every(60, [600] * 11)
    gateway.send_every(60, [600], start_s=HOUR)

    assert (gateway.wh(), gateway.covered_s()) == approx((110, 660))


@pytest.mark.parametrize("power_error", [None, 1, 1.2])
@pytest.mark.parametrize("pace_s", [10, 300, HOUR])
def test_a_net_counter_is_followed_backwards_through_faults_and_restarts(pace_s, power_error):
    rng = random.Random(pace_s)
    watts = [700] * 9 + [-1500] * 9 + [rng.uniform(-2500, 1500) for _ in range(150)] + [900]
    totals_wh = [round(wh, 1) for wh in accumulate((w * pace_s / HOUR for w in watts), initial=8e5)]
    gateway = Gateway(BOTH)

    for n, (w, wh) in enumerate(zip([*watts, 0], totals_wh, strict=True)):
        if not 60 < n < 75:
            power = {"w": w * power_error} if power_error else {}
            gateway.send_every(pace_s, [{"kwh": 0 if n == 40 else wh / 1000, **power}], n * pace_s)
        if n % 25 == 0:
            gateway.restart()

    assert gateway.wh() == approx(totals_wh[-1] - totals_wh[0], rel=1e-4, abs=0.01)


def test_a_net_counter_puts_export_in_its_own_slots():
    readings = [*(70 + n / 20 for n in range(12)), *(70.6 - n / 10 for n in range(25))]

    gateway = Gateway(COUNTER).send_every(300, readings)

    assert gateway.slots("measured_wh", 0, HOUR) == approx([50] * 12, abs=0.01)
    assert gateway.slots("measured_wh", 2 * HOUR, 3 * HOUR) == approx([-100] * 12, abs=0.01)
    assert gateway.wh() == approx(-1800)


def test_a_reset_of_a_net_counter_is_not_export():
    readings = [4.0, 3.9, 3.8, 3.7, 3.6, 0.02, 0.07, 0.12]

    assert Gateway(COUNTER).send_every(300, readings).wh() == approx(-300, abs=0.01)


def test_power_adds_nothing_after_the_counters_last_reading():
    readings = [{"t": T0 + 300 * n, "w": 700, "kwh": 6 + n / 25} for n in range(13)]

    assert Gateway(STAMPED).send_every(0.001, readings, 5 * HOUR).wh() == approx(480)


def test_power_that_reports_changes_is_not_held_while_its_counter_is_silent_too():
    gateway = Gateway(BOTH[:-1] + ", on_change: true}")
    gateway.send_every(60, [{"w": 600, "kwh": 5.001 + n / 100} for n in range(11)])
    gateway.drain(2 * HOUR)
    gateway.send_every(60, [{"w": 600, "kwh": 9.001}], start_s=3 * HOUR)

    assert gateway.wh() == approx(4000)
    assert gateway.covered_s() < HOUR / 2


@pytest.mark.parametrize("moving", ["delivered_1", "delivered_2", "returned_2"])
@pytest.mark.parametrize("has_power", [True, False])
def test_an_outage_is_bridged_whichever_tariff_speaks_first(moving, has_power):
    gateway = Gateway("{device: dsmr-reader, topic: dsmr/reading}")
    sign = -1 if "returned" in moving else 1
    for at_s in [*range(0, 3600, 60), *range(4 * 3600, 5 * 3600 + 1, 60)]:
        values = {f"{way}_{n}": 100.001 for n in "12" for way in ("delivered", "returned")}
        values[moving] += at_s / 6000
        if has_power:
            values |= {
                "currently_delivered": 0.3 + 0.3 * sign,
                "currently_returned": 0.3 - 0.3 * sign,
            }
        for n, (name, value) in enumerate(values.items()):
            gateway.send(at_s + n / 100, f"{value:.3f}", f"dsmr/reading/electricity_{name}")
    gateway.drain(5 * 3600 + 1)

    assert gateway.wh() == approx(sign * 3000, abs=12)
    assert sum(gateway.slots("bridged_wh", 7200, 10_800)) == approx(sign * 600, abs=12)
    assert gateway.covered_s(3900, 4 * 3600 - 300) == approx(0, abs=1)
    assert gateway.bridged_s() == approx(3 * 3600, abs=130)


def test_a_save_just_after_an_outage_does_not_book_it_twice():
    gateway = Gateway("{topic: m, energy: {unit: Wh}, on_change: true}")
    for at_s in [*range(290), *range(1300, 1330)]:
        if at_s == 1300:
            gateway.intake.disconnected(T0 + 290)
        gateway.send(at_s * 1.003, 5000.1 + at_s / 2)
        if at_s > 1300:
            gateway.drain(at_s * 1.003)

    assert gateway.wh() == approx(1329 / 2)
    assert (gateway.covered_s(300, 1200), gateway.bridged_s(300, 1200)) == approx((0, 900), abs=0.1)


@pytest.mark.parametrize("evening_wh", [10, 200])
def test_export_is_measured_while_an_import_counter_that_reports_changes_is_silent(evening_wh):
    gateway = Gateway(TWO_WAY + ", on_change: true}")
    gateway.send(0, {"in": 5001, "out": 7001})
    gateway.send_every(300, [{"out": 7001 + 100 * n} for n in range(1, 97)], start_s=300)
    assert gateway.covered_s() == approx(8 * HOUR)

    gateway.send_every(300, [{"in": 5001 + evening_wh}], start_s=8 * HOUR + 300)

    assert gateway.wh() == approx(evening_wh - 9600)
    assert gateway.slots("covered_s", 0, 8 * HOUR) == approx([300] * 96)
    assert gateway.slots("step_s", 0, 8 * HOUR) == [300] * 96


def test_a_charger_on_several_topics_that_wakes_takes_back_its_idle_time_only_once():
    gateway = Gateway("{topic: m/+, role: exclude, energy: {unit: Wh}}")
    for n, at_s in enumerate([*range(0, HOUR, 300), 5 * HOUR]):
        for phase in "abc":
            gateway.send(at_s, 9001 + 300 * n, f"m/{phase}")
    gateway.drain(5 * HOUR)

    assert gateway.wh() == approx(12 * 900)
    assert (min(gateway.slots("covered_s")), gateway.bridged_s()) == approx((0, 600))


# Saved before the layout had a number: a net counter that has reached 20 kW of export.
UNNUMBERED_STATE = (
    "eNqb1LgsvSgzRT936rlnhV6/p86Zznj6/wcGMJh/2jFRq0MByDqXmWEQASZO20Ml4YzDYPFJIFIGiXn6QMnV0NDQBoYD"
    "BxgWLDjtcLgDqFaDYeKEibNs4OA0AxTAGQcmgrTrQWycMHHCAbhrEAy4JpjIrOXJ+aV5JalFCzANxGRMmIDFWrB9CMsm"
    "TG5clpqXWpRe2bgAHgoNDdOwOIIBkzXtEMMBPA5oAAAqZWe3"
)


def test_a_state_saved_before_the_layout_had_a_number_still_knows_how_fast_its_counter_falls():
    gateway = Gateway(COUNTER)
    gateway.state = zlib.decompress(base64.b64decode(UNNUMBERED_STATE))
    gateway.restart()

    assert gateway.send_every(600, [8997.401], start_s=1200).wh() == approx(-2600)


def test_a_net_counter_on_a_backwards_clamp_is_turned_round():
    readings = [*(70 + n / 20 for n in range(12)), *(70.6 - n / 10 for n in range(25))]

    gateway = Gateway(COUNTER[:-1] + ", invert: true}").send_every(300, readings)

    assert gateway.slots("measured_wh", 2 * HOUR, 3 * HOUR) == approx([100] * 12, abs=0.01)
    assert gateway.wh() == approx(1800)


def three_phases(reports_kwh, pace_s=300, restarts=False):
    """Send each report, of (its number, the kWh of each phase), as a message a phase."""
    gateway = Gateway("{topic: m/+, energy: {unit: kWh}}")
    for n, phases_kwh in reports_kwh:
        for phase, kwh in enumerate(phases_kwh):
            gateway.send(pace_s * n + phase / 100, kwh, f"m/{phase}")
            if restarts:
                gateway.drain(pace_s * n + phase / 100).restart()
    return gateway.drain(pace_s * (n + 1))


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("pace_s", [15, 300])
@pytest.mark.parametrize(
    ("readings_wh", "wh"),
    [
        pytest.param([150, 160, 0, 180, 190], 120, id="zero after a reboot"),
        pytest.param([400, 410, 0, 10, 20, 30], 120, id="reset"),
    ],
)
def test_the_phases_of_one_report_prove_nothing_among_themselves(readings_wh, wh, pace_s, restarts):
    reports = [(n, [one / 1000] * 3) for n, one in enumerate([*readings_wh, readings_wh[-1]])]

    assert three_phases(reports, pace_s, restarts).wh() == approx(wh, abs=0.01)


@pytest.mark.parametrize("restarts", [False, True])
def test_phases_that_were_reset_in_an_outage_invent_nothing(restarts):
    before = [(n, [250 + n / 10, 330 + n / 10, 305 + n / 10]) for n in range(4)]
    after = [(40 + n, [1 + n / 10] * 3) for n in range(4)]

    gateway = three_phases(before + after, restarts=restarts)

    assert (gateway.wh(), gateway.bridged_s()) == approx((1800, 0), abs=0.1)


def test_one_phase_that_reads_zero_for_a_while_costs_nothing():
    reports = [(n, [3 + n / 10, 3 + n / 10, (4 + n / 10) * (n != 3)]) for n in range(8)]

    assert three_phases(reports).wh() == approx(2100, abs=0.1)


@pytest.mark.parametrize("first_kwh", [0.4, 900])
def test_an_inverter_that_joins_a_sum_adds_only_what_it_makes_from_then_on(first_kwh):
    reports = [(n, [50 + n / 10] + [first_kwh + n / 10] * (n >= 3)) for n in range(8)]

    gateway = three_phases(reports)

    assert (gateway.wh(), gateway.health(2400).problems) == (approx(700 + 400, abs=0.1), [])


def test_parts_in_one_message_are_never_held_back():
    parts = "[{field: a, unit: Wh, part: a}, {field: b, unit: Wh, part: b}]"
    gateway = Gateway(f"{{topic: m, energy: {parts}}}")

    gateway.send_every(300, [{"a": 5001 + 90 * n, "b": 7001 - 40 * n} for n in range(9)])

    assert gateway.slots("measured_wh", 0, 2400) == approx([50] * 8)


def test_a_meter_swap_is_a_gap_although_the_export_counter_never_moved():
    gateway = Gateway(TWO_WAY + "}")
    gateway.send_every(300, [{"in": 8e6 + 50 * n, "out": 0} for n in range(5)])
    gateway.send_every(300, [{"in": 1200 + 50 * n, "out": 0} for n in range(5)], 5 * HOUR)

    assert (gateway.wh(), gateway.covered_s(), gateway.bridged_s()) == approx((400, 2400, 0))


def test_export_is_measured_while_a_new_meters_import_counter_has_yet_to_move():
    gateway = Gateway(TWO_WAY + "}")
    gateway.send_every(300, [{"in": 8e6 + 1, "out": 3e6 + 101 * n} for n in range(5)])
    gateway.send_every(300, [{"in": 1201, "out": 101 * n} for n in range(25)], 1500)

    assert gateway.slots("covered_s", 1500, 8700) == [300] * 24
    assert gateway.wh() == approx(-28 * 101)


def test_an_export_counter_that_restarts_at_midnight_is_no_problem_by_dawn():
    readings = [{"in": 8e6 + 50 * n, "out": 9001 * (n < 3)} for n in range(80)]

    assert Gateway(TWO_WAY + "}").send_every(300, readings).health(24_000).problems == []


def test_a_changed_unit_is_a_problem_for_as_long_as_it_is_converted():
    gateway = Gateway(COUNTER).send_every(HOUR, [640.1, *(640_200 + 300 * n for n in range(50))])

    assert "correct `unit`" in gateway.health(50 * HOUR).problems[0]
