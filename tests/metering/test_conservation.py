"""For any load, pace, repetition, restart and fault: nothing is invented, and nothing lost."""

from itertools import accumulate

from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from dayshape.metering.bookings import Spans
from tests.support.metering import BOTH, STAMPED, T0, Gateway

MISHAPS = ["none"] * 6 + ["repeat", "retained", "lost", "garbage", "kill", "stop", "link"]
GLITCHES = {"zero": lambda _: 0, "dip": lambda kwh: kwh / 90, "spike": lambda kwh: kwh + 5e4}

steps = st.tuples(
    st.floats(0, 12_000), st.sampled_from(MISHAPS), st.sampled_from([None] * 9 + list(GLITCHES))
)
lives = st.fixed_dictionaries(
    {
        "steps": st.lists(steps, min_size=8, max_size=70),
        "pace_s": st.sampled_from([1, 7.3, 30, 60, 300, 900, 3600]),
        "quantum_wh": st.sampled_from([0.1, 1, 10, 100, 1000]),
        "source": st.sampled_from([BOTH, STAMPED, BOTH[:-1] + ", on_change: true}"]),
        "power_error": st.sampled_from([None, 0.7, 1, 1.3]),
    }
)


def live(steps, pace_s, quantum_wh, source, power_error, swap_at=None):
    """Run a meter through its mishaps. Return the gateway, and the counter's sound readings."""
    # The last rise lets the counter settle whatever power had booked.
    steps = [(100, "stop", None), *steps, (0, "none", None), (0, "none", None)]
    used_wh = list(accumulate((watts * pace_s / 3600 for watts, _, _ in steps), initial=0))[:-1]
    used_wh[-1] += 1.01 * quantum_wh
    sound_wh = [4e6 + wh // quantum_wh * quantum_wh for wh in used_wh]
    gateway, unacknowledged = Gateway(source), []
    for n, (watts, mishap, glitch) in enumerate(steps):
        at_s = n * pace_s
        kwh = sound_wh[n] / 1000 - (3900 if swap_at is not None and n >= swap_at else 0)
        message = {"t": T0 + at_s, "kwh": GLITCHES[glitch](kwh) if glitch else kwh}
        if power_error:
            message["w"] = watts * power_error
        if mishap == "link":
            gateway.intake.disconnected(T0 + at_s)
            gateway.intake.connected(T0 + at_s)
        if mishap == "kill":
            gateway.restart()
            for old in unacknowledged[-5:]:
                gateway.send(at_s, old)
        if mishap != "lost":
            gateway.send(at_s, "nan" if mishap == "garbage" else message)
            unacknowledged.append(message)
        if mishap in ("repeat", "retained"):
            gateway.send(at_s, message, retained=mishap == "retained")
        if mishap == "stop" or n % 4 == 3:
            gateway.drain(at_s)
        if mishap == "stop":
            gateway.restart()
    return gateway.drain(at_s), sound_wh


@settings(max_examples=150)
@given(lives)
def test_a_counter_that_ends_on_its_track_gives_exactly_its_rise(life):
    gateway, sound_wh = live(**life)

    assert gateway.wh() == approx(sound_wh[-1] - sound_wh[0], rel=1e-4, abs=0.05)
    known_s = map(sum, zip(gateway.slots("covered_s"), gateway.slots("bridged_s"), strict=True))
    assert max(known_s) <= 300.01


@settings(max_examples=100)
@given(lives, st.integers(1, 8))
def test_a_swap_invents_nothing_and_loses_only_the_steps_around_it(life, swap_at):
    steps = [(watts, mishap, None) for watts, mishap, _ in life["steps"]]
    steps[swap_at - 1 : swap_at - 1] = [(9000, "none", None)] * 4
    life = {**life, "steps": steps, "quantum_wh": 0.1, "power_error": None}

    gateway, sound_wh = live(**life, swap_at=swap_at + 1)

    rise_wh = sound_wh[-1] - sound_wh[0]
    around_wh = sound_wh[swap_at + 4] - sound_wh[max(swap_at - 4, 0)]
    assert rise_wh - around_wh - 0.05 <= gateway.wh() * (1 + 1e-5)
    assert gateway.wh() <= rise_wh * (1 + 1e-5) + 0.05


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 9)), max_size=20))
def test_spans_hand_out_each_second_once(claims):
    spans, seconds = Spans(), set()
    for start, length in claims:
        wanted = set(range(start, start + length))

        new = [second for a, b in spans.claim(start, start + length) for second in range(a, b)]

        assert new == sorted(wanted - seconds)
        seconds |= wanted
