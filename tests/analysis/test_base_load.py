from datetime import date

import numpy as np
import pytest

from dayshape.analysis.base_load import lasting_change

TODAY = date(2025, 6, 30)
DAYS = np.arange(90)


def change_in(added_w):
    return lasting_change(np.random.default_rng(0).normal(200, 8, 90) + added_w, TODAY)


def test_a_drop_is_dated_across_missing_days():
    change = change_in(np.where(DAYS % 4 == 0, np.nan, -60 * (DAYS >= 70)))

    assert change.since == date(2025, 6, 11)
    assert change.text.startswith("Base load down")
    assert change.change_w == pytest.approx(-60, abs=8)


@pytest.mark.parametrize(
    "added_w",
    [0, 3 * DAYS, -100 * (DAYS >= 83), 80 * (DAYS >= 30), 80 * (abs(DAYS - 72) < 12), np.nan],
    ids=["steady", "a slope", "a week away", "long ago", "over", "unknown"],
)
def test_anything_else_is_no_lasting_change(added_w):
    assert change_in(added_w) is None
