from datetime import UTC, datetime, timedelta
from itertools import accumulate, permutations

import pytest

from tests.support.history_files import AUTUMN, times, uneven_wh

AMOUNTS = uneven_wh(90)


def counter_file(home, name, first, stop, *, base_wh=7_000_000, stamps=None):
    totals = accumulate(AMOUNTS, initial=base_wh)
    rows = zip(stamps or times(AUTUMN, 91), totals, strict=True)
    lines = [f"{stamp.isoformat()},{wh / 1000:.4f}" for stamp, wh in rows]
    return home.write(["time,Meter reading (kWh)", *lines[first:stop]], name)


def thirds(home, **given):
    spans = [(0, 30), (30, 61), (61, 91)]
    return [counter_file(home, f"{first}.csv", first, stop, **given) for first, stop in spans]


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("at_once", [True, False])
def test_consecutive_counter_files_lose_nothing_in_any_order(home, order, at_once):
    paths = [thirds(home)[n] for n in order]

    for group in [paths] if at_once else [[path] for path in paths]:
        home.load_paths(*group)

    assert home.hourly_wh() == AMOUNTS
    again = home.load_paths(*paths).changes
    assert (again.added_hours, again.replaced_hours) == (0, 0)


def test_files_that_meet_within_the_last_slot_of_a_day_lose_nothing(home):
    first = datetime(2025, 6, 20, 23, 58, tzinfo=UTC) - timedelta(minutes=5 * 29)

    home.load_paths(*thirds(home, stamps=times(first, 91, 5)))

    assert sum(row.energy_wh for row in home.rows()) == pytest.approx(sum(AMOUNTS), abs=0.1)


def test_the_step_to_another_meters_file_stays_a_gap(home):
    home.load_paths(counter_file(home, "old.csv", 0, 30))
    home.load_paths(counter_file(home, "new.csv", 30, 91, base_wh=9_000_000))

    assert home.hourly_wh() == [*AMOUNTS[:29], None, *AMOUNTS[30:]]


def test_a_dry_run_leaves_no_reading_to_join(home):
    early, middle, late = thirds(home)
    home.load_paths(early)
    home.load_paths(middle, dry_run=True)

    assert home.load_paths(late).files[0].meter.bridged_hours == 32


def test_files_that_are_added_count_the_step_between_them_once(home):
    paths = thirds(home)

    for _ in range(2):
        home.load_paths(*paths, add=True)

        assert home.hourly_wh() == AMOUNTS
