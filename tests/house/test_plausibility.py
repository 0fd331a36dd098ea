"""Faulty meters and unusual homes, from messages to stored house load. All data is simulated."""

import json
import logging
import math
import random
from array import array
from datetime import UTC
from itertools import accumulate
from pathlib import Path

import pytest
from pytest import approx

from dayshape.config.loading import parse_config
from dayshape.house.plausibility import SourceCheck
from dayshape.metering.intake import Intake
from dayshape.records.readings import DAY_S, HOUR_S, HOUSE, SlotDay
from dayshape.storage.history import HistoryWriter
from dayshape.storage.sources import record
from tests.support import metering
from tests.support.metering import T0, column
from tests.support.recording import START_S, Gateway, counter, meter, uneven

either_way = pytest.mark.parametrize("is_live", [False, True], ids=["replayed", "live"])


def usual_w(hour, seed=0):
    """A home with a fridge, a morning and an evening."""
    rng = random.Random(hour * 1000 + seed)
    busy_w = 900 if 7 <= hour % 24 < 9 else 1300 if 17 <= hour % 24 < 22 else 250
    return round(rng.uniform(150, 230) + busy_w * rng.random() * (hour % 24 >= 6))


def sun_w(hour):
    return round(max(3000 * math.sin(math.pi * (hour % 24 - 7) / 10), 0) * (7 < hour % 24 < 17))


class Meter:
    """A simulated meter's true power and total, reading by reading."""

    def __init__(self, watts, hours, step_s=300, start_kwh=4321.0, topic="grid"):
        self.hours = [n * step_s / HOUR_S for n in range(int(hours * HOUR_S / step_s) + 1)]
        self.w = [watts(hour) for hour in self.hours]
        rises_kwh = (w * step_s / HOUR_S / 1000 for w in self.w[:-1])
        self.kwh = [round(kwh, 3) for kwh in accumulate(rises_kwh, initial=start_kwh)]
        self.topic, self.step_s = topic, step_s

    def hourly_wh(self):
        each = HOUR_S // self.step_s
        return [sum(self.w[n : n + each]) / each for n in range(0, len(self.w) - each, each)]

    def says(self, keys, spoil=lambda _hour, w, kwh: (w, kwh)):
        """Return (hour, topic, fields). `spoil` may change a reading, or drop it with None."""
        messages = []
        for hour, *truth in zip(self.hours, self.w, self.kwh, strict=True):
            if reading := spoil(hour, *truth):
                fields = dict(zip(("power_w", "total_kwh"), reading, strict=True))
                messages.append((hour, self.topic, {k: fields[k] for k in keys}))
        return messages


POWER, COUNTER, BOTH = ("power_w",), ("total_kwh",), ("power_w", "total_kwh")


class Recorded:
    """What the daemon makes of some messages. A meter's topic is its role, unless it is given."""

    def __init__(self, folder, messages, is_live=False, meters=None, zone="UTC"):
        messages = sorted(messages, key=lambda message: message[0])
        roles = dict.fromkeys(topic for _, topic, _ in messages)
        meters = meters or [{"device": "generic", "topic": role, "role": role} for role in roles]
        text = json.dumps({"home": {"timezone": zone}, "state_dir": "state", "meter": meters})
        config = parse_config(text, folder / "dayshape.yaml")
        self.span_h = round(messages[-1][0])
        # A replay is stamped within the week before it comes.
        is_live |= self.span_h > 160
        intake, saved_h = Intake(config, None), 0

        def save(now_s):
            batch = intake.drain(now_s)
            with history.transaction():
                record(history, config.meter, zone, batch.changes, now_s)
            return batch.ledger_state

        with HistoryWriter(config.state_dir) as history:
            for hour, topic, fields in messages:
                time_s = T0 + round(hour * HOUR_S)
                now_s = time_s if is_live else T0 + (self.span_h + 2) * HOUR_S
                intake.handle(
                    topic, json.dumps({**fields, "timestamp": time_s}).encode(), False, now_s
                )
                if hour >= saved_h + (5 if is_live else 13):
                    saved_h = hour
                    save(now_s)
            save(now_s)
            save(now_s)
            days = range(T0 // DAY_S, T0 // DAY_S + self.span_h // 24 + 1)
            self._days = {day: history.slots(HOUSE, day) for day in days}
            sources = intake.health(now_s)
            self.problems = [*history.problems(), *(p for s in sources for p in s.problems)]

    def _hourly(self, *names):
        slots = list(map(sum, zip(*(column(self._days, name) for name in names), strict=True)))
        return [sum(slots[12 * hour : 12 * hour + 12]) for hour in range(self.span_h)]

    @property
    def hourly_wh(self):
        return self._hourly("measured_wh", "bridged_wh")

    @property
    def coverage(self):
        return [seconds / HOUR_S for seconds in self._hourly("covered_s")]

    @property
    def known(self):
        return [seconds / HOUR_S for seconds in self._hourly("covered_s", "bridged_s")]

    def is_right_or_a_gap(self, true_wh, least_known_h):
        """No hour has other energy than the truth, and enough of them are there."""
        for hour, (wh, known, true) in enumerate(
            zip(self.hourly_wh, self.known, true_wh, strict=False)
        ):
            if known > 0.99:
                assert wh == approx(true, rel=0.03, abs=6), hour
            else:
                assert -6 < wh < true + 6 if known > 0.001 else abs(wh) < 6, hour
        assert sum(self.known) >= least_known_h - 0.01
        return True

    def names(self, words):
        return any(words in problem for problem in self.problems)


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.ERROR)


# A counter against its power


@either_way
@pytest.mark.parametrize(
    ("factor", "step_s"), [(10, 60), (0.1, 300), (100, 20), (20, 900), (2, 300), (1 / 3, 120)]
)
def test_with_nothing_to_choose_between_counter_and_power_neither_is_stored(
    tmp_path, is_live, factor, step_s
):
    meter = Meter(usual_w, 6, step_s)
    messages = meter.says(BOTH, lambda _, w, kwh: (w, round(9 + (kwh - 4321) * factor, 3)))

    found = Recorded(tmp_path, messages, is_live)

    assert found.is_right_or_a_gap(meter.hourly_wh(), 0)
    assert found.names("`unit` or `scale`")


@pytest.mark.parametrize(
    ("power_by", "counter_by"),
    [(1, 10), (10, 1), (0.1, 1), (0.001, 1), (1, 1000), (1, 0.1), (1, 2)],
)
def test_the_one_that_keeps_its_level_is_believed(tmp_path, power_by, counter_by):
    meter = Meter(lambda hour: usual_w(hour % 5) * 2, 12, 60)

    def spoil(hour, w, kwh):
        return (w * power_by, kwh * counter_by) if hour > 4 else (w, kwh)

    found = Recorded(tmp_path, meter.says(BOTH, spoil))

    assert found.is_right_or_a_gap(meter.hourly_wh(), 11.9)
    assert found.names("`unit`")


@pytest.mark.parametrize(("power_by", "counter_by", "mended_by"), [(1, 10, 1), (3, 1, 1 / 3)])
def test_what_neither_decides_is_brought_back_by_scale(tmp_path, power_by, counter_by, mended_by):
    values = {"power": {"field": "w", "unit": "W", "scale": power_by}}
    gateway = Gateway(tmp_path, {"main": uneven(500)})
    wrong = counter("main", **values)
    wrong["energy"]["scale"] = counter_by
    gateway.start(wrong)
    gateway.run(10)
    gateway.start()
    gateway.run(14)
    gateway.stop()
    assert gateway.daily_kwh(1) == [0]

    gateway.command("history", "scale", "--source", 1, "--by", mended_by, "--yes")

    assert gateway.daily_kwh(1) == [12]


@pytest.mark.parametrize("has_export", [False, True])
def test_phases_that_are_not_netted_are_no_wrong_unit(tmp_path, has_export):
    def sunny_phase_w(hour):
        return -560 if 9 <= hour < 16 else 100

    net = Meter(lambda hour: 800 + usual_w(hour % 5) / 2 + sunny_phase_w(hour), 20)
    imports = Meter(lambda hour: 800 + usual_w(hour % 5) / 2 + max(sunny_phase_w(hour), 0), 20)
    exports = Meter(lambda hour: max(-sunny_phase_w(hour), 0), 20)
    messages = net.says(POWER)
    for (_, _, fields), kwh, export_kwh in zip(messages, imports.kwh, exports.kwh, strict=True):
        fields |= {"total_kwh": kwh} | ({"export_kwh": round(export_kwh, 1)} if has_export else {})

    found = Recorded(tmp_path, messages, is_live=True)

    assert (min(found.coverage), found.problems) == (approx(1), [])


@pytest.mark.parametrize("apart_s", [0, 0.05])
@pytest.mark.parametrize(("step_s", "factor"), [(15, 1), (60, 1), (300, 1), (60, 10)])
def test_a_counter_whose_phases_come_one_by_one_is_compared_whole(apart_s, step_s, factor):
    energy = "energy: {topic: phase/+, unit: kWh}"
    gateway = metering.Gateway(f"{{topic: m, power: {{unit: W}}, {energy}}}")
    meter = Meter(lambda hour: 4 * usual_w(hour), 3, step_s)
    for n, (w, kwh) in enumerate(zip(meter.w, meter.kwh, strict=True)):
        gateway.send(n * step_s, w)
        for phase in (1, 2, 3):
            gateway.send(n * step_s + phase * apart_s, factor * kwh / 3, f"phase/{phase}")
    gateway.drain(3 * HOUR_S + 1)

    assert gateway.wh() == approx(sum(meter.hourly_wh()), rel=0.03)
    assert bool(gateway.health(3 * HOUR_S).problems) == (factor != 1)


def test_recording_resumes_once_the_two_agree_again(tmp_path):
    meter = Meter(usual_w, 9)
    messages = meter.says(BOTH, lambda hour, w, kwh: (w * (10 if hour < 4 else 1), kwh))

    found = Recorded(tmp_path, messages, is_live=True)

    assert found.is_right_or_a_gap(meter.hourly_wh(), 4.3)
    assert not found.problems


@either_way
@pytest.mark.parametrize(
    ("step_s", "silent_h", "jump_kwh"), [(10, 0, 0.8), (60, 0.1, 2.2), (300, 0, 4), (30, 0.2, 9)]
)
def test_a_jump_that_power_contradicts_is_not_counted(
    tmp_path, is_live, step_s, silent_h, jump_kwh
):
    meter = Meter(usual_w, 5, step_s)

    def spoil(hour, w, kwh):
        return None if 2 < hour < 2 + silent_h else (w, kwh + jump_kwh * (hour > 2))

    found = Recorded(tmp_path, meter.says(BOTH, spoil), is_live)

    assert found.is_right_or_a_gap(meter.hourly_wh(), 4.75)
    assert found.names("jumped")


def test_power_stands_where_its_counter_stalled(tmp_path):
    meter = Meter(usual_w, 16)
    lost_kwh = meter.kwh[144] - meter.kwh[72]

    def spoil(hour, w, kwh):
        return w, kwh if hour < 6 else max(kwh - lost_kwh, meter.kwh[72])

    found = Recorded(tmp_path, meter.says(BOTH, spoil))

    assert found.is_right_or_a_gap(meter.hourly_wh(), 16)
    assert found.names("stood still")


# Values that repeat


@either_way
@pytest.mark.parametrize("keys", [POWER, COUNTER, BOTH])
@pytest.mark.parametrize(("from_h", "to_h", "step_s"), [(43, 115, 300), (30, 44, 900)])
def test_a_bridge_that_repeats_itself_invents_nothing(
    tmp_path, is_live, keys, from_h, to_h, step_s
):
    meter, last = Meter(usual_w, to_h + 5, step_s), from_h * HOUR_S // step_s

    def spoil(hour, w, kwh):
        return (meter.w[last], meter.kwh[last]) if from_h < hour < to_h else (w, kwh)

    found = Recorded(tmp_path, meter.says(keys, spoil), is_live)

    true_wh = meter.hourly_wh()
    assert sum(found.coverage[from_h:to_h]) == approx(0, abs=0.01)
    lost_wh = sum(true_wh[from_h:to_h]) if keys == POWER else 0
    assert sum(found.hourly_wh) == approx(sum(true_wh) - lost_wh, rel=1e-3)


@pytest.mark.parametrize(("keys", "word"), [(POWER, "stuck"), (BOTH, "stuck"), (COUNTER, "zero")])
def test_it_is_a_problem_while_it_lasts(tmp_path, keys, word):
    meter = Meter(usual_w, 60)
    messages = meter.says(keys, lambda h, *now: now if h < 20 else (meter.w[240], meter.kwh[240]))

    found = Recorded(tmp_path, messages, is_live=True)

    assert found.is_right_or_a_gap(meter.hourly_wh(), 20)
    assert found.names(word)


@either_way
@pytest.mark.parametrize(("frozen_h", "step_s"), [(2, 60), (3, 300), (5, 900), (9, 3600)])
def test_a_frozen_counters_leap_is_spread_over_the_freeze(tmp_path, is_live, frozen_h, step_s):
    meter = Meter(lambda _: 720, 16, step_s, 77.013)

    def spoil(hour, w, kwh):
        return w, 77.013 + 4 * 0.72 if 4 < hour < 4 + frozen_h else kwh

    found = Recorded(tmp_path, meter.says(COUNTER, spoil), is_live)

    assert found.hourly_wh == approx([720] * 16, abs=2)
    assert sum(found.coverage) == approx(16 - frozen_h)


# Counters that change


@pytest.mark.parametrize(("off_h", "higher_kwh"), [(24, 300), (10, 160), (20 * 24, 5000)])
def test_another_meter_after_an_outage_leaves_a_gap(tmp_path, off_h, higher_kwh):
    meter = Meter(usual_w, 36 + off_h, 900)

    def spoil(hour, w, kwh):
        return None if 30 < hour < 30 + off_h else (w, kwh + higher_kwh * (hour > 30))

    found = Recorded(tmp_path, meter.says(COUNTER, spoil), is_live=True)

    assert found.is_right_or_a_gap(meter.hourly_wh(), 36)
    assert found.problems


@either_way
@pytest.mark.parametrize("step_s", [300, 3600])
@pytest.mark.parametrize(
    ("start_kwh", "back_kwh", "at_h"), [(900, 30, 26), (900, 55, 35), (9, 0, 0), (3, 0, 0)]
)
def test_a_net_counter_is_followed_when_set_back_and_below_zero(
    tmp_path, is_live, step_s, start_kwh, back_kwh, at_h
):
    meter = Meter(lambda hour: 300 - sun_w(hour), 72, step_s, start_kwh)
    messages = meter.says(COUNTER, lambda hour, w, kwh: (w, kwh - back_kwh * (hour > at_h)))

    found = Recorded(tmp_path, messages, is_live)

    true_wh = meter.hourly_wh()
    assert found.hourly_wh[42:] == approx(true_wh[42:], abs=3)
    assert sum(found.hourly_wh) == approx(sum(true_wh), abs=2800 if back_kwh else 5)


@pytest.mark.parametrize("keys", [COUNTER, BOTH])
@pytest.mark.parametrize("step_s", [300, 3600])
def test_a_counter_that_restarts_daily_loses_no_step_in_silence(tmp_path, keys, step_s):
    meter = Meter(lambda hour: usual_w(hour) * (1 + hour // 24 % 2), 96, step_s)
    each_day = DAY_S // step_s

    def spoil(hour, w, kwh):
        return w, round(kwh - meter.kwh[int(hour // 24) * each_day], 3)

    found = Recorded(tmp_path, meter.says(keys, spoil), is_live=True)

    assert found.is_right_or_a_gap(meter.hourly_wh(), 96 - (keys == COUNTER) * 4 * step_s / HOUR_S)
    assert not found.problems


@either_way
@pytest.mark.parametrize(("share", "other_kwh"), [(0.5, 800), (0.25, 2500), (0.7, 150)])
@pytest.mark.parametrize("dusk_h", [16, 17.5])
def test_a_sum_that_loses_a_part_each_night_keeps_its_days(
    tmp_path, is_live, share, other_kwh, dusk_h
):
    solar = Meter(sun_w, 84, 900, 0, "solar")
    grid = Meter(lambda hour: 450 - sun_w(hour), 84, 900)

    def spoil(hour, w, kwh):
        return w, round(250 + (kwh + other_kwh if 7 < hour % 24 < dusk_h else share * kwh), 3)

    found = Recorded(tmp_path, grid.says(POWER) + solar.says(COUNTER, spoil), is_live)

    for day in range(3):
        assert found.hourly_wh[24 * day + 8 : 24 * day + 15] == approx([450] * 7, abs=5)
    assert sum(found.hourly_wh) == approx(450 * sum(found.known), rel=0.04)


# Power alone


@either_way
@pytest.mark.parametrize(("from_h", "step_s"), [(0, 300), (3, 60), (19, 900), (30, 300)])
@pytest.mark.parametrize("factor", [0.001, 1000])
def test_power_in_another_unit_is_a_gap(tmp_path, is_live, from_h, step_s, factor):
    meter = Meter(lambda hour: usual_w(hour) / (4 if factor > 1 else 1), from_h + 8, step_s)
    messages = meter.says(POWER, lambda h, w, kwh: (w * (factor if h >= from_h else 1), kwh))

    found = Recorded(tmp_path, messages, is_live)

    assert found.is_right_or_a_gap(meter.hourly_wh(), from_h - 0.1)
    assert found.names("`unit`")


@pytest.mark.parametrize("factor", [10, 0.1])
def test_a_tenfold_slip_shows_against_the_homes_past(tmp_path, factor):
    meter = Meter(usual_w, 10 * 24, 1800)
    messages = meter.says(POWER, lambda hour, w, kwh: (w * (factor if hour >= 158 else 1), kwh))

    found = Recorded(tmp_path, messages)

    assert found.is_right_or_a_gap(meter.hourly_wh(), 140)
    assert found.names("times what it used to")


@pytest.mark.parametrize("wrap", [2**16, 2**32])
def test_export_read_as_unsigned_is_stored_as_export(tmp_path, wrap):
    meter = Meter(lambda hour: usual_w(hour) - sun_w(hour), 20, 120)

    found = Recorded(tmp_path, meter.says(POWER, lambda _, w, kwh: (w % wrap, kwh)))

    assert found.hourly_wh == approx(meter.hourly_wh(), abs=2)
    assert found.names("unsigned")


@pytest.mark.parametrize(("peak_share", "step_s"), [(1, 300), (0.3, 120), (1.6, 600)])
def test_unsigned_export_in_tenths_of_a_watt_is_a_gap(tmp_path, peak_share, step_s):
    meter = Meter(lambda hour: usual_w(hour % 5) - peak_share * sun_w(hour), 22, step_s)

    found = Recorded(tmp_path, meter.says(POWER, lambda _, w, kwh: (round(w % 6553.6, 1), kwh)))

    assert max(found.hourly_wh) < 230
    assert sum(found.known) > 11
    assert found.names("unsigned")


@pytest.mark.parametrize("keys", [POWER, COUNTER])
def test_a_home_that_reads_sixty_times_too_high_keeps_none_of_its_hours(tmp_path, keys):
    meter = Meter(usual_w, 30, 600)

    found = Recorded(tmp_path, meter.says(keys, lambda _, w, kwh: (60 * w, 60 * kwh)), True)

    assert sum(found.known) == 0
    assert found.names("`unit`")


@pytest.mark.parametrize("role", ["grid", "load"])
@pytest.mark.parametrize("from_h", [0, 13])
def test_a_backwards_clamp_is_a_gap_and_names_invert(tmp_path, role, from_h):
    meter = Meter(usual_w, 54, 900, topic=role)
    messages = meter.says(POWER, lambda hour, w, kwh: (-w if hour >= from_h else w, kwh))

    found = Recorded(tmp_path, messages, is_live=True)

    assert found.is_right_or_a_gap(meter.hourly_wh(), from_h)
    assert found.names("invert")


# Meters against each other


def battery_w(hour):
    return -2200 if 1 <= hour % 24 < 4 else usual_w(hour) if 17 <= hour % 24 < 21 else 0


def car_w(hour):
    return 11_000 if 19 <= hour % 24 < 22 else 0


@pytest.mark.parametrize(
    ("others", "wrong", "words"),
    [
        ({"battery": battery_w}, "battery", "battery's sign"),
        ({"battery": battery_w, "solar": sun_w}, "battery", "battery's sign"),
        ({"battery": battery_w}, "grid", "invert"),
        ({"solar": sun_w}, "solar", "invert"),
        ({"solar": sun_w}, "grid", "invert"),
    ],
)
def test_one_swapped_sign_among_several_meters_is_named(tmp_path, others, wrong, words):
    flows = {**others, "grid": lambda hour: usual_w(hour) - sum(w(hour) for w in others.values())}
    messages = []
    for role, watts in flows.items():
        sign = -1 if role == wrong else 1
        messages += Meter(lambda h, w=watts, s=sign: s * w(h), 47.75, 900, topic=role).says(POWER)

    found = Recorded(tmp_path, messages)

    assert found.is_right_or_a_gap(Meter(usual_w, 48, 900).hourly_wh(), 0)
    assert found.names(words)


@pytest.mark.parametrize(
    ("role", "watts", "factors"),
    [
        ("solar", sun_w, (3, 10, 100, 0.1, 0.001)),
        ("battery", battery_w, (2, 10, 100, 0.001)),
        ("exclude", lambda hour: car_w(hour) / 3, (10, 100, 0.001)),
        ("exclude", car_w, (0.1, 0.01)),
        ("battery", battery_w, (0.1,)),
    ],
)
def test_a_wrong_scale_shows_against_the_grid_meter(tmp_path, role, watts, factors):
    sign = 1 if role == "exclude" else -1
    grid = Meter(lambda hour: usual_w(hour) + sign * watts(hour), 24)
    for factor in factors:
        other = Meter(lambda hour, f=factor: f * watts(hour), 24, topic=role)

        found = Recorded(tmp_path / str(factor), grid.says(POWER) + other.says(POWER), True)

        wrong_wh = [
            wh - true
            for wh, true in zip(found.hourly_wh, Meter(usual_w, 24).hourly_wh(), strict=True)
        ]
        assert max(wrong_wh) < 400, factor  # the first reading past the limit is only dropped
        assert 13 < sum(found.known) < 22, factor
        assert found.names("unit"), factor


def cloudy_sun_w(hour):
    return sun_w(hour) * random.Random(int(hour)).uniform(0.6, 1.2)


@pytest.mark.parametrize("factor", [1, 1.2, 2])
def test_solar_at_twice_its_size_shows_within_a_week_and_mends(tmp_path, factor):
    def grid_w(time_s):
        return usual_w(time_s // HOUR_S) - cloudy_sun_w(time_s // HOUR_S)

    loads = {"main": grid_w, "roof": lambda s: factor * cloudy_sun_w(s // HOUR_S)}
    gateway = Gateway(tmp_path, loads)
    gateway.start(meter("main"), meter("roof", "solar"))
    gateway.run(10 * 24, step_s=60)
    gateway.stop()

    def noons_known():
        return [day.covered_s[144] > 0 for day in gateway.days(10)]

    assert noons_known() == [factor < 2] * 10
    (roof,) = (one["id"] for one in gateway.sources() if one["name"] == "roof")
    gateway.command("history", "scale", "--source", roof, "--by", 1 / factor, "--yes")
    assert all(noons_known())
    hours = range(START_S // HOUR_S, START_S // HOUR_S + 240)
    assert sum(gateway.daily_kwh(10)) == approx(sum(map(usual_w, hours)) / 1000, rel=0.02)


def test_a_car_that_takes_all_the_sun_is_no_wrong_scale(tmp_path):
    solar = Meter(lambda hour: 4 * sun_w(hour), 24, topic="solar")
    grid = Meter(lambda hour: usual_w(hour) if sun_w(hour) < 400 else -usual_w(hour % 5), 24)

    found = Recorded(tmp_path, grid.says(POWER) + solar.says(POWER))

    assert (min(found.coverage), found.problems) == (approx(1), [])


def test_a_charge_in_an_outage_stays_out_of_the_flat_hours_before_it(tmp_path):
    gateway = Gateway(tmp_path, {"car": lambda s: 7000 * (17 <= s // HOUR_S % 24 < 19)})
    gateway.start(counter("car", "exclude"))
    gateway.run(16)
    gateway.stop()
    gateway.run(4)
    gateway.start()
    gateway.run(3)
    gateway.stop()

    (day,) = gateway.days(1, "exclude/car")

    assert (sum(day.measured_wh), sum(day.bridged_wh)) == approx((0, 14_000), abs=1)


def test_a_car_outside_the_clamp_spoils_only_its_own_hours(tmp_path):
    grid, car = Meter(usual_w, 48), Meter(car_w, 48, topic="exclude")

    found = Recorded(tmp_path, grid.says(POWER) + car.says(POWER))

    assert found.is_right_or_a_gap(grid.hourly_wh(), 42)
    assert found.names("not behind the main meter")


@either_way
@pytest.mark.parametrize("keys", [COUNTER, BOTH])
@pytest.mark.parametrize("heard_h", [(19, 22), (19.25, 22), (19, 21.75), (19.25, 21.75)])
def test_a_charger_that_is_silent_between_charges_leaves_the_house_whole(
    tmp_path, is_live, keys, heard_h
):
    grid = Meter(lambda hour: 400 + car_w(hour), 93, 300)
    car = Meter(car_w, 93, 900, topic="exclude")
    messages = car.says(keys, lambda h, *now: heard_h[0] <= h % 24 <= heard_h[1] and now)

    found = Recorded(tmp_path, grid.says(POWER) + messages, is_live)

    assert found.hourly_wh[24:] == approx([400] * 69, abs=5)
    assert found.coverage[24:] == approx([1] * 69)
    assert not found.problems


# What real homes do


@pytest.mark.parametrize("keys", [POWER, COUNTER, BOTH])
@pytest.mark.parametrize(
    "watts",
    [
        pytest.param(lambda h: usual_w(h) + 11_000 * (h > 96 and h % 24 < 8), id="a new charger"),
        pytest.param(lambda h: usual_w(h) + 22_000 * (120 <= h < 124), id="a faster one"),
        pytest.param(lambda h: usual_w(h) + 44_000 * (120 <= h < 124), id="two of those"),
        pytest.param(lambda h: usual_w(h) + 2300 * (100 < h < 140), id="a slow one"),
        pytest.param(lambda h: usual_w(h) if h < 90 else usual_w(h % 5) // 4, id="a holiday"),
        pytest.param(lambda h: 0 if 100 <= h < 114 else usual_w(h), id="a power cut"),
        pytest.param(lambda h: usual_w(h) // 14, id="a very small flat"),
        pytest.param(lambda h: usual_w(h) + 4000 * (h > 96), id="heating is switched on"),
    ],
)
def test_what_a_real_home_does_passes_untouched(tmp_path, keys, watts):
    meter = Meter(watts, 156, 600)

    found = Recorded(tmp_path, meter.says(keys))

    assert found.hourly_wh == approx(meter.hourly_wh(), abs=3)
    assert (min(found.coverage), found.problems) == (approx(1), [])


@pytest.mark.parametrize("with_battery", [False, True])
def test_unmetered_sun_leaves_house_load_net(tmp_path, with_battery):
    def charging_w(hour):
        return with_battery * (-sun_w(hour) // 3 or usual_w(hour) * (hour % 24 > 17))

    grid = Meter(lambda hour: usual_w(hour) - sun_w(hour) - charging_w(hour), 48)
    battery = Meter(charging_w, 48, topic="battery").says(POWER) if with_battery else []

    found = Recorded(tmp_path, grid.says(POWER) + battery)

    net = Meter(lambda hour: usual_w(hour) - sun_w(hour), 48)
    assert (found.hourly_wh, found.problems) == (approx(net.hourly_wh(), abs=1), [])


CASES = Path(__file__).parents[3] / "shared" / "cases"


@pytest.mark.parametrize(
    ("name", "kwh", "words"),
    [
        ("battery-sign-swapped", 4.5, "invert"),
        ("car-outside-clamp", 11.34, "not behind"),
        ("counter-10x", 0, "10 times"),
        ("forward-jump", 1.78, "jumped"),
        ("frozen-counter-only", 9.6, None),
        ("load-negative-sign", 0, "invert"),
        ("power-becomes-kw", 2.06, "kW"),
        ("sum-night-start", 36, "jumped"),
        ("uint16-export", 1.86, "unsigned"),
    ],
)
def test_publicly_reported_faults(tmp_path, name, kwh, words):
    if not CASES.is_dir():
        pytest.skip("The reported cases are not in ../shared.")
    head, *lines = map(json.loads, (CASES / f"{name}.jsonl").read_text().splitlines())
    messages = [(line.pop("s") / HOUR_S, line.pop("topic"), line) for line in lines]

    found = Recorded(tmp_path, messages, meters=head["meter"])

    assert sum(found.hourly_wh) / 1000 == approx(kwh, rel=0.01, abs=0.01)
    assert found.names(words) if words else not found.problems


def checked(hourly_w):
    """Return the check of a meter whose hourly rows begin on day 20,000."""
    days = {}
    for start in range(0, len(hourly_w), 24):
        slots_wh = [watts / 12 for watts in hourly_w[start : start + 24] for _ in range(12)]
        columns = slots_wh, [300] * 288, [0] * 288, [0] * 288, [HOUR_S] * 288
        days[20_000 + start // 24] = SlotDay(*(array("f", column) for column in columns))
    return SourceCheck("The meter", "grid", UTC, days.get)


def kinds(check, day):
    return [one.kind for one in check.believed(20_000 + day)[1]]


@pytest.mark.parametrize("is_lived_in", [False, True])
def test_a_tenth_of_a_heated_home_is_a_wrong_scale_only_if_its_routine_goes_on(is_lived_in):
    chance = random.Random(4)

    def watts(day, hour):
        if day < 30 or is_lived_in:
            heated_w = 1200 + 300 * (17 <= hour < 22) + chance.uniform(-40, 40)
            return heated_w if day < 30 else heated_w / 10
        return chance.uniform(112, 148)  # away, with the heating off

    check = checked([watts(*divmod(hour, 24)) for hour in range(40 * 24)])

    assert kinds(check, 35) == ["rescaled"] * is_lived_in


@pytest.mark.parametrize(
    ("usual", "steady_w", "is_stuck"),
    [
        ((500, 1000, 2000), 1000, False),
        ((250, 333, 500, 1000, 2000), 1000, False),
        ((500, 1000, 2000, 3000), 2000, False),
        ((100, 200, 300, 400), 300, False),
        ((100, 200, 300, 400, 1400), 1500, True),
        ((300, 500, 1200), 1200, True),
        ((311, 312, 520, 1000, 2000), 1000, True),
    ],
)
def test_a_value_is_stuck_only_if_its_meter_is_fine_enough_to_vary(usual, steady_w, is_stuck):
    check = checked([usual[hour % len(usual)] for hour in range(96)] + [steady_w] * 72)

    assert kinds(check, 5) == ["stuck"] * is_stuck


def test_a_changed_scale_still_shows_weeks_after_a_short_past():
    check = checked([usual_w(hour) * (10 if hour >= 6 * 24 else 1) for hour in range(30 * 24)])

    assert kinds(check, 23) == ["rescaled"]


def test_a_proven_change_of_scale_stands_whatever_comes_weeks_later():
    hourly_w = [usual_w(hour) * (10 if hour >= 10 * 24 else 1) for hour in range(16 * 24)]
    later = [4 * usual_w(hour) for hour in range(20 * 24)]

    assert kinds(checked(hourly_w), 12) == kinds(checked(hourly_w + later), 12) == ["rescaled"]


@pytest.mark.parametrize("seed", range(6))
def test_a_days_verdict_is_the_same_whichever_days_were_asked_before(seed):
    chance, days = random.Random(seed), list(range(20_000, 20_040))
    moods = [chance.choice([0.5, 1, 1, 1.9]) for _ in days]
    hourly_w = [usual_w(hour, seed) * moods[hour // 24] for hour in range(24 * len(days))]
    for factor, most_h in ((10, 700), (0.001, 60), (60, 60), (0, 60)):
        start = chance.randrange(120, 400) if factor == 10 else chance.randrange(len(hourly_w))
        spoilt = slice(start, start + chance.randrange(most_h // 3, most_h))
        hourly_w[spoilt] = [watts * factor for watts in hourly_w[spoilt]]
    alone = {day: checked(hourly_w).believed(day) for day in days}
    assert any(doubts for _, doubts in alone.values())

    for order in (days, days[::-1], chance.sample(days, len(days))):
        check = checked(hourly_w)
        assert {day: check.believed(day) for day in order} == alone
