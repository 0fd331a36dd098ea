"""Faults that strike while the daemon runs, and what `health` says of them."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from datetime import date
from pathlib import Path

import pytest

from dayshape.config.loading import load_config
from dayshape.daemon.analyst import Analyst
from dayshape.daemon.clock import Clock, DrivenClock
from dayshape.daemon.inbox import Inbox, Saver
from dayshape.daemon.jobs import ANALYSIS, Job
from dayshape.daemon.recorder import Recorder
from dayshape.metering.intake import Intake
from dayshape.records.readings import DAY_S, HOUR_S, HOUSE
from dayshape.storage.backup import BACKUP_FILE
from dayshape.storage.history import HISTORY_FILE, HistoryWriter
from tests.support.daemon import (
    daemon_process,
    daemon_thread,
    dayshape,
    import_simulated,
    write_config,
)
from tests.support.mosquitto import Observer, require, wait_for
from tests.support.rig import START_S, WH_PER_READING, Rig

TODAY = date(2026, 6, 10)


@pytest.fixture
def rig(mosquitto, tmp_path):
    with Observer(mosquitto.port) as observer:
        yield Rig(tmp_path, mosquitto.port, observer)


@pytest.mark.parametrize(
    "mishap",
    [
        lambda state_dir: (state_dir / HISTORY_FILE).unlink(),
        lambda state_dir: (state_dir / BACKUP_FILE).replace(state_dir / HISTORY_FILE),
        shutil.rmtree,
    ],
    ids=["deleted", "replaced", "folder deleted"],
)
def test_a_history_that_is_taken_away_while_in_use_is_written_again(rig, mishap):
    with rig.daemon():
        rig.send(36)
        mishap(rig.state_dir)
        rig.send(36)
        rig.health(lambda health: "while in use" in str(health["notes"]))
    assert rig.stored_wh() == pytest.approx(72 * WH_PER_READING, abs=0.01)


def test_a_history_that_is_cut_short_while_in_use_is_restored(rig):
    import_simulated(rig.config, TODAY, 10)
    whole_wh, history = rig.stored_wh(), rig.state_dir / HISTORY_FILE
    with rig.daemon():
        rig.observer.latest("day")
        os.truncate(history, history.stat().st_size // 2)
        rig.observer.publish("dayshape/home/set/away", "ON")
        rig.observer.latest("forecast/tomorrow", lambda forecast: forecast["away"])
        rig.health(lambda health: "was restored" in str(health["notes"]))
    assert rig.stored_wh() == pytest.approx(whole_wh)


def test_an_import_that_was_under_way_at_the_start_is_analysed(rig, tmp_path):
    source = write_config(tmp_path / "source", 1)
    import_simulated(source, TODAY, 3)
    with HistoryWriter(source.parent / "state") as imported:
        days = list(imported.packed_days(HOUSE))
    with HistoryWriter(rig.state_dir) as slow_import:
        under_way = slow_import.transaction()
        under_way.__enter__()
        with rig.daemon():
            rig.health(lambda health: health["analysed_at"])
            for day, packed in days:
                slow_import.put_packed([(day, HOUSE, packed)])
            under_way.__exit__(None, None, None)
            assert rig.observer.latest("day")["date"] == "2026-06-09"


def test_results_and_the_model_follow_a_correction(rig, mosquitto, tmp_path):
    write_config(tmp_path, mosquitto.port, updates={"train_nightly": True})
    import_simulated(rig.config, TODAY, 30)
    with rig.daemon():
        before_kwh = rig.observer.latest("day")["energy_kwh"]
        first = rig.health(lambda health: "starter" not in str(health["model"] or "starter"))

        dayshape("history", "scale", "--source", 1, "--by", 2, "--yes", "-c", rig.config)

        rig.observer.latest("day", lambda day: day["energy_kwh"] > 1.99 * before_kwh)
        rig.health(lambda health: health["model"]["id"] != first["model"]["id"])


def test_a_meter_that_is_never_heard_becomes_a_problem(rig):
    with rig.daemon():
        rig.recovered()
        rig.clock.advance(HOUR_S)
        rig.problem("has given no reading")
        rig.send(1)
        rig.recovered()


def test_a_clock_step_is_noted(rig):
    with rig.daemon():
        rig.clock.step(-600)
        rig.health(lambda health: "The clock was stepped by -600 s." in health["notes"])


def test_a_clock_behind_an_imported_history_is_not_trusted(rig):
    import_simulated(rig.config, TODAY, 3)
    rig.clock.step(-3 * DAY_S)
    with rig.daemon():
        rig.problem("clock is not set")
    assert "everything saved" not in rig.config.with_name("daemon.log").read_text()


def test_late_readings_cannot_use_up_the_commit_that_an_announcement_needs(tmp_path):
    config = load_config(write_config(tmp_path, 1))
    recorder = Recorder(config, START_S)
    clock = DrivenClock(START_S)
    inbox = Inbox(Intake(config, None), clock, recorder)
    saver = Saver(inbox, recorder, Analyst(config, clock, recorder, Job(ANALYSIS, clock)), clock)

    def saves_early():
        saver.save_soon()
        clock.advance_to(clock.now_s() + 1)  # the second that it waits for more news
        return saver.save_if_due(START_S) is not None

    assert 60 < sum(saves_early() for _ in range(200)) < 100
    saver.hurry()
    assert saves_early()
    recorder.close()


def test_a_year_of_announcements_sent_at_once_all_stand(mosquitto, tmp_path):
    days = [date.fromordinal(TODAY.toordinal() + ahead) for ahead in range(365)]
    clock = DrivenClock(START_S)
    clock.tick_s = 1
    with (
        Observer(mosquitto.port) as observer,
        daemon_thread(write_config(tmp_path, mosquitto.port), clock),
    ):
        observer.latest("announcements")
        observer.publish_all(("dayshape/home/set/extra", {"date": f"{d}", "kwh": 1}) for d in days)
        observer.latest("announcements", lambda said: len(said["extra_kwh"]) == len(days))


def test_a_closed_terminal_stops_it_with_everything_saved(rig):
    def as_under_a_terminal():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    with daemon_process(rig.config, preexec_fn=as_under_a_terminal) as daemon:
        rig.observer.latest("status")
        daemon.send_signal(signal.SIGHUP)
        assert daemon.wait(30) == 0


@pytest.mark.parametrize("real_monotonic", ["0", "1"])
def test_the_loop_ticks_under_libfaketime(rig, real_monotonic):
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    require(library, "libfaketime")
    faked = {**os.environ, "LD_PRELOAD": str(library), "FAKETIME": "+30d"}
    faked["FAKETIME_DONT_FAKE_MONOTONIC"] = real_monotonic  # with it, `time.sleep` raises
    with daemon_process(rig.config, env=faked):
        rig.health(lambda health: health["analysed_at"])


@pytest.mark.skipif(os.geteuid() != 0, reason="becoming another user needs root")
def test_files_of_another_user_are_named_with_the_remedy():
    script = (
        "import os, sys, pathlib; from dayshape.storage.files import ownership_problem;"
        "os.setuid(65534); print(ownership_problem(pathlib.Path(sys.argv[1])))"
    )
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, 65534, -1)
        Path(folder, HISTORY_FILE).touch(0o644)
        said = subprocess.check_output([sys.executable, "-c", script, folder], text=True)
    assert f"{HISTORY_FILE} belongs to another user" in said
    assert f"chown -R 65534 {folder}" in said


def test_a_pause_between_reading_the_two_clocks_is_no_step(tmp_path):
    class PausedClock(DrivenClock):
        pause_s = 0

        def now_s(self):
            now_s = super().now_s()
            self.advance_to(now_s + self.pause_s)
            return now_s

    clock = PausedClock(START_S)
    config = load_config(write_config(tmp_path, 1))
    recorder = Recorder(config, START_S)
    inbox = Inbox(Intake(config, None), clock, recorder)
    recorder.close()
    for clock.pause_s in (30, 0):
        inbox.tick()
    assert inbox.stepped is None


def test_a_late_reading_during_a_job_leaves_only_its_own_day_owed(tmp_path):
    config_path = write_config(tmp_path, 1)
    import_simulated(config_path, TODAY, 10)
    config = load_config(config_path)
    recorder = Recorder(config, START_S)
    analyst = Analyst(config, Clock(), recorder, Job(ANALYSIS, Clock()))

    def reported_days(changed_meanwhile_s):
        analyst.job.want()
        analyst.start_if_due(START_S, START_S)
        analyst.note_change(changed_meanwhile_s, START_S)
        result = wait_for(lambda: analyst.collect(START_S))
        analyst.mark_published()
        return [report.date.day for report in result.days]

    analyst.note_change(START_S - 5 * DAY_S, START_S)
    assert reported_days(START_S - 2 * DAY_S) == [5, 6, 7, 8, 9]
    assert reported_days(START_S) == [8, 9]
    recorder.close()
