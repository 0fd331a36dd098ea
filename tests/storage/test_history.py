import sqlite3
from contextlib import closing

import pytest

from dayshape.errors import UserError
from dayshape.records.readings import DAY_S, HOUSE, SlotDay, WeatherHour
from dayshape.storage import backup
from dayshape.storage.history import HISTORY_FILE, LEDGER_STATE, HistoryWriter, read_history, unpack


def flat_day(wh):
    slots = SlotDay()
    for slot in range(288):
        slots.measured_wh[slot], slots.covered_s[slot] = wh + slot, 300
    return slots


def filled(state_dir, days=40):
    with HistoryWriter(state_dir) as writer, writer.transaction():
        for day in range(days):
            writer.put_slots(day, HOUSE, flat_day(day))
    return state_dir / HISTORY_FILE


def test_a_failed_transaction_stores_nothing(tmp_path):
    with HistoryWriter(tmp_path) as writer:
        with pytest.raises(ZeroDivisionError), writer.transaction():
            writer.put_slots(1, HOUSE, flat_day(1))
            raise ZeroDivisionError
        assert writer.span() is None


def test_a_second_writer_is_turned_away_while_a_reader_is_not(tmp_path):
    filled(tmp_path)
    with HistoryWriter(tmp_path) as writer, writer.transaction():
        with pytest.raises(BlockingIOError):
            HistoryWriter(tmp_path, wait=False)
        with read_history(tmp_path) as history:
            assert history.span() == (0, 39)


def test_coarser_weather_only_fills_what_is_missing(tmp_path):
    with HistoryWriter(tmp_path) as writer, writer.transaction():
        writer.put_weather([WeatherHour(0, temperature_c=5)])
        writer.put_weather([WeatherHour(0, temperature_c=9, humidity_pct=80, step_s=DAY_S)])
        assert writer.weather() == [(0, 5, 80, None, 3600, None)]


@pytest.mark.parametrize("open_history", [read_history, HistoryWriter])
def test_a_newer_format_is_refused_untouched(tmp_path, open_history):
    path = filled(tmp_path)
    with closing(sqlite3.connect(path)) as future:
        future.execute("PRAGMA user_version = 99")
    before = path.read_bytes()

    with pytest.raises(UserError, match="upgrade dayshape"):
        open_history(tmp_path)

    assert path.read_bytes() == before


def test_a_damaged_history_never_replaces_a_good_backup(tmp_path):
    filled(tmp_path)
    with HistoryWriter(tmp_path) as writer:
        backup.back_up(writer, now_s=0)
        good = (tmp_path / backup.BACKUP_FILE).read_bytes()
        with closing(sqlite3.connect(writer.path)) as vandal, vandal:
            vandal.execute("UPDATE slots SET packed = substr(packed, 1, length(packed) - 2)")

        with pytest.raises(sqlite3.DatabaseError):
            backup.back_up(writer, now_s=DAY_S)

    assert (tmp_path / backup.BACKUP_FILE).read_bytes() == good


def test_a_backup_is_due_daily_and_after_a_large_import(tmp_path):
    filled(tmp_path)
    with HistoryWriter(tmp_path) as writer:
        backup.back_up(writer, now_s=DAY_S)
    assert not backup.backup_is_due(tmp_path, 1.9 * DAY_S)
    assert backup.backup_is_due(tmp_path, 2 * DAY_S)
    filled(tmp_path, days=700)
    assert backup.backup_is_due(tmp_path, 1.1 * DAY_S)


@pytest.mark.parametrize("has_backup", [True, False])
def test_one_bad_day_costs_no_other(tmp_path, has_backup):
    filled(tmp_path, days=40)
    with HistoryWriter(tmp_path) as writer:
        if has_backup:
            backup.back_up(writer, now_s=0)
        with writer.transaction():
            writer.put_state(LEDGER_STATE, b"newer")
            writer.put_weather([WeatherHour(0, temperature_c=5)])
    path = filled(tmp_path, days=50)
    with closing(sqlite3.connect(path)) as vandal, vandal:
        vandal.execute("UPDATE slots SET packed = x'00' WHERE day = 7")

    backup.restore(tmp_path, now_s=DAY_S)

    with read_history(tmp_path) as history:
        backup.verify(history)
        days = {day: unpack(packed) for day, packed in history.packed_days(HOUSE)}
        assert days == {day: flat_day(day) for day in range(50) if has_backup or day != 7}
        assert history.state(LEDGER_STATE) == b"newer"
        assert history.weather() == [(0, 5, None, None, 3600, None)]


@pytest.mark.parametrize("open_history", [read_history, HistoryWriter])
def test_no_new_history_is_begun_beside_a_backup(tmp_path, open_history):
    path = filled(tmp_path)
    with HistoryWriter(tmp_path) as writer:
        backup.back_up(writer, now_s=0)
    path.unlink()

    with pytest.raises(sqlite3.DatabaseError, match="missing or empty"):
        open_history(tmp_path)

    assert not path.exists()


def test_a_restore_that_fails_can_be_repeated_at_no_loss(tmp_path):
    path = filled(tmp_path)
    obstacle = path.with_suffix(".partial")
    obstacle.mkdir()
    for attempt in range(5):
        with pytest.raises(OSError, match="partial"):
            backup.restore(tmp_path, now_s=attempt)
    obstacle.rmdir()

    backup.restore(tmp_path, now_s=9)

    with read_history(tmp_path) as history:
        assert history.span() == (0, 39)


def test_the_daemons_commits_overwrite_its_log_and_never_lengthen_it(tmp_path):
    log, sizes = tmp_path / f"{HISTORY_FILE}-wal", set()
    with HistoryWriter(tmp_path, wait=False) as writer:
        for day in range(120):
            with writer.transaction():
                writer.put_slots(day, HOUSE, flat_day(day))
            sizes.add(log.stat().st_size)

    with read_history(tmp_path) as history:
        assert (len(sizes), history.span(), history.state("")) == (1, (0, 119), None)
