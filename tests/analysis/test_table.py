from array import array
from datetime import date, timedelta
from zoneinfo import ZoneInfo

import pytest

from dayshape.analysis.table import load_table
from dayshape.arrays import LocalDays
from dayshape.records.readings import HOUSE, SOLAR, SlotDay
from dayshape.storage.history import HistoryWriter


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        ("Europe/Berlin", "2026-03-29", 23),
        ("Europe/Berlin", "2026-10-25", 25),
        ("America/Santiago", "2026-09-06", 23),  # no midnight
        ("America/Havana", "2026-11-01", 25),  # two midnights
        ("Australia/Lord_Howe", "2026-04-05", 24.5),
        ("Asia/Kathmandu", "2026-04-05", 24),
    ],
)
def test_a_local_day_keeps_all_its_energy_across_a_clock_change(tmp_path, zone, day, hours):
    day = date.fromisoformat(day)
    one_kilowatt = SlotDay(array("f", [1000 / 12] * 288), array("f", [300] * 288))
    with HistoryWriter(tmp_path) as writer, writer.transaction():
        for offset in range(-3, 4):
            writer.put_slots((day - date(1970, 1, 1)).days + offset, HOUSE, one_kilowatt)

        table = load_table(writer, ZoneInfo(zone), day - timedelta(1), day + timedelta(1))

    assert table.energy_wh.sum(axis=1) / 1000 == pytest.approx([24, hours, 24], rel=1e-5)
    assert (table.covered == table.length).all()
    days = LocalDays(day, day, ZoneInfo(zone))
    assert days.spread(days.length_h) == pytest.approx([1 / 12] * round(12 * hours))


def test_tables_loaded_apart_know_that_solar_is_metered_since_the_last_export(tmp_path):
    def slots(night_w, noon_w):
        wh = [night_w / 12] * 120 + [noon_w / 12] * 48 + [night_w / 12] * 120
        return SlotDay(array("f", wh), array("f", [300] * 288))

    with HistoryWriter(tmp_path) as writer, writer.transaction():
        for day in range(6):
            writer.put_slots(day, HOUSE, slots(300, -2000 if day < 2 else 300))
        for day in (4, 5):
            writer.put_slots(day, SOLAR, slots(0, 2300))

        before, after = (
            load_table(writer, ZoneInfo("UTC"), date(1970, 1, first), date(1970, 1, first + 2))
            for first in (1, 4)
        )

    assert before.followed_by(after).net.tolist() == [True] * 4 + [False] * 2
