from zoneinfo import ZoneInfo

from dayshape.publishing.topics import PATIENCE_S, ReadingFeed
from dayshape.records.readings import SlotDay

UTC = ZoneInfo("UTC")


def house(**slots_by_column):
    day = SlotDay()
    for column, values in slots_by_column.items():
        for slot, value in values.items():
            getattr(day, column)[slot] = value
    return lambda _day: day


def test_an_incomplete_slot_waits_for_a_slow_meter_but_not_for_ever():
    feed, load = ReadingFeed(300, UTC), house(measured_wh={1: 25}, covered_s={1: 150})
    feed.note_changes([300])

    assert feed.finished(610, load) == []
    ((_, payload),) = feed.finished(600 + PATIENCE_S, load)
    assert (payload["energy_wh"], payload["power_w"], payload["coverage"]) == (25, 600, 0.5)
    assert feed.finished(9000, load) == []


def test_energy_bridged_over_an_outage_has_no_power_or_coverage():
    feed = ReadingFeed(300, UTC)
    feed.note_changes([0])

    ((_, payload),) = feed.finished(300, house(bridged_wh={0: 40}, bridged_s={0: 300}))

    assert (payload["energy_wh"], payload["power_w"], payload["coverage"]) == (40, None, 0)


def test_a_late_reading_does_not_replace_the_latest_slot():
    feed, load = ReadingFeed(300, UTC), house(covered_s={1: 300, 5: 300})
    feed.note_changes([1500])
    assert len(feed.finished(1800, load)) == 1
    feed.note_changes([300])
    assert feed.finished(1900, load) == []


def test_hours_follow_the_local_clock():
    feed = ReadingFeed(3600, ZoneInfo("Asia/Kolkata"))
    feed.note_changes([3600])

    ((start_s, payload),) = feed.finished(9000, house(covered_s={12: 300}))

    assert (start_s, payload["start"].isoformat()) == (1800, "1970-01-01T06:00:00+05:30")
