"""A file that overlaps stored readings, and fits them better shifted, negated or scaled."""

import re
from datetime import UTC, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from dayshape.errors import UserError
from tests.support.history_files import AUTUMN, JUNE, power_lines, times


def simulated_w(seed, days=4):
    """Return a home's watts by the quarter hour, with the same evening peak every day."""
    hours = np.arange(days * 96) / 4 % 24
    usual_w = 300 + 900 * np.exp(-((hours - 19) ** 2) / 4)
    return (usual_w * np.random.default_rng(seed).lognormal(0, 0.5, len(hours))).round()


WATTS = simulated_w(0)


def hourly(first, stamp, factor=1.0):
    """Return the utility's file, which differs a little from the home's own meter."""
    noise = np.random.default_rng(1).normal(1.03, 0.03, len(WATTS) // 4)
    kwh = WATTS.reshape(-1, 4).mean(axis=1) * noise * factor / 1000
    rows = zip(times(first, len(kwh)), kwh, strict=True)
    return ["time,kWh", *(f"{stamp(time):%F %R},{value:.7f}" for time, value in rows)]


def stored_wh(home):
    return [row.energy_wh for row in home.rows()]


FAULTS = {
    "--timezone UTC": (lambda t: t.astimezone(UTC), 1, {"timezone": ZoneInfo("UTC")}),
    "--timezone Etc/GMT+5": (
        lambda t: t.astimezone(ZoneInfo("Etc/GMT+5")),
        1,
        {"timezone": ZoneInfo("Etc/GMT+5")},
    ),
    "--invert": (lambda t: t, -1, {"invert": True}),
    "--unit": (lambda t: t, 0.01, None),
}


@pytest.mark.parametrize("first", [JUNE, AUTUMN + timedelta(days=3)], ids=["summer", "winter"])
@pytest.mark.parametrize("remedy", FAULTS)
def test_the_fault_is_named_and_its_remedy_works(home, first, remedy):
    stamp, factor, options = FAULTS[remedy]
    home.load(power_lines(first, WATTS, 15))
    path, before = home.write(hourly(first, stamp, factor), "utility.csv"), stored_wh(home)

    with pytest.raises(UserError, match=rf"utility\.csv: .*{re.escape(remedy)}.*--replace"):
        home.load_paths(path, stamps="start")

    assert stored_wh(home) == before
    if options:
        assert home.load_paths(path, **options).files[0].meter.start == first


def test_utc_is_recognised_across_a_clock_change(home):
    home.load(power_lines(AUTUMN, WATTS, 15))

    with pytest.raises(UserError, match="--timezone UTC"):
        home.load_paths(home.write(hourly(AUTUMN, lambda t: t.astimezone(UTC)), "utility.csv"))


def test_a_right_file_takes_the_place_of_wrong_readings_when_told_to(home):
    home.load(power_lines(JUNE, WATTS / 3, 15))
    path = home.write(hourly(JUNE, lambda t: t), "utility.csv")

    with pytest.raises(UserError, match=r"times 0\.3.*--replace"):
        home.load_paths(path)
    meter = home.load_paths(path, replace=True).files[0].meter

    assert sum(stored_wh(home)) == pytest.approx(1000 * meter.energy_kwh, rel=1e-4)


def test_importing_a_file_again_with_the_option_that_mends_it_needs_nothing_more(home):
    path = home.write(hourly(JUNE, lambda t: t.astimezone(UTC)))
    home.load_paths(path, stamps="start")

    assert home.load_paths(path, stamps="start", timezone=ZoneInfo("UTC")).changes.replaced_hours


@pytest.mark.parametrize("seed", range(6))
def test_the_same_readings_or_unrelated_ones_raise_no_question(home, seed):
    home.load(power_lines(JUNE, simulated_w(seed), 15))

    assert home.load_paths(home.write(hourly(JUNE, lambda t: t), "utility.csv")).files[0].meter
