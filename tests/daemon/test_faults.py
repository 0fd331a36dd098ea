"""The faults of a real gateway, on the real daemon with real Mosquitto."""

import os
import random
import resource
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from datetime import date
from itertools import pairwise
from pathlib import Path

import pytest

from dayshape.daemon.clock import DrivenClock
from dayshape.daemon.jobs import ANALYSIS
from dayshape.records.readings import DAY_S, HOUR_S
from dayshape.storage.backup import BACKUP_FILE
from dayshape.storage.history import HISTORY_FILE, HistoryWriter
from tests.support.daemon import (
    COMMAND,
    COUNTER,
    POWER,
    STAMPED_POWER,
    daemon_process,
    daemon_thread,
    import_simulated,
    write_config,
)
from tests.support.mosquitto import Observer, wait_for
from tests.support.rig import START_S, WH_PER_READING, Rig

TODAY = date(2026, 6, 10)


@pytest.fixture
def observer(mosquitto):
    with Observer(mosquitto.port) as client:
        yield client


@pytest.fixture
def rig(mosquitto, observer, tmp_path):
    return Rig(tmp_path, mosquitto.port, observer)


def readings_wh(count):
    return pytest.approx(count * WH_PER_READING, abs=0.01)


def test_a_hundred_kills_lose_nothing_of_a_counter_and_a_minute_at_most_of_power(
    mosquitto, observer, tmp_path
):
    rig = Rig(tmp_path, mosquitto.port, observer, [COUNTER, {**STAMPED_POWER, "role": "solar"}])
    chance = random.Random(9)
    lost_wh = [0]
    for _ in range(100):
        with rig.daemon() as daemon:
            rig.clock.wait_for_a_whole_tick()
            if rig.sent:
                lost_wh.append(rig.sent * WH_PER_READING - rig.channel_wh("solar"))
            rig.send(chance.randint(7, 20))
            # One more, so that the kill can land in a message, an acknowledgement or a commit.
            rig.publish()
            rig.clock.advance(10)
            time.sleep(chance.uniform(0, 0.015))
            jobs = children(daemon.pid)
            daemon.kill()
            daemon.wait()
        for job in jobs:
            with suppress(ProcessLookupError):
                os.kill(job, signal.SIGKILL)
        observer.latest("status", lambda status: status == "offline")
    with rig.daemon():
        rig.send(3)

    assert rig.channel_wh("grid") == readings_wh(rig.sent - 1)
    assert max(after - before for before, after in pairwise(lost_wh)) <= 6 * WH_PER_READING + 0.01
    assert max(wh for wh, _ in rig.channel_slots("solar")) < 50.01
    for role in ("grid", "solar"):
        assert max(seconds for _, seconds in rig.channel_slots(role)) < 300.01


def test_a_kill_just_after_a_counters_first_reading_loses_nothing(mosquitto, observer, tmp_path):
    rig = Rig(tmp_path, mosquitto.port, observer, [COUNTER])
    rig.clock.advance(20)
    with rig.daemon() as daemon:
        rig.clock.wait_for_a_whole_tick()
        for _ in range(2):
            rig.send(1)
            rig.clock.wait_for_a_whole_tick()
        daemon.kill()
    observer.latest("status", lambda status: status == "offline")
    with rig.daemon():
        rig.send(3)
    assert rig.stored_wh() == readings_wh(4)


def test_a_clean_stop_loses_nothing(rig):
    for readings in (8, 15, 4):
        with rig.daemon() as daemon:
            rig.send(readings)
        assert daemon.returncode == 0
    assert rig.stored_wh() == readings_wh(27)


def test_results_return_to_a_broker_that_was_absent_at_boot_or_restarted(mosquitto, tmp_path):
    config = write_config(tmp_path, mosquitto.port)
    import_simulated(config, TODAY, 10)
    mosquitto.stop()
    with daemon_thread(config, DrivenClock(START_S)):
        for _ in range(2):
            time.sleep(1)
            mosquitto.start()
            with Observer(mosquitto.port) as observer:
                assert observer.latest("status") == "online"
                assert observer.latest("day")["date"] == "2026-06-09"
                observer.latest("health", lambda health: health["state"] == "ok")
            mosquitto.stop()


def test_readings_wait_in_memory_while_the_disk_refuses_writes(rig):
    unlimited = (resource.RLIM_INFINITY, resource.RLIM_INFINITY)
    with rig.daemon() as daemon:
        rig.send(12)
        resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        rig.send(24)
        rig.problem("cannot be written")
        resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, unlimited)
        rig.recovered()
    assert rig.stored_wh() == readings_wh(36)


@contextmanager
def small_disk(folder):
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", folder]).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_read_only_and_then_a_full_disk_lose_nothing(rig):
    with small_disk(rig.state_dir):
        with rig.daemon():
            rig.send(6)
        wait_for(
            lambda: not subprocess.run(["mount", "-o", "remount,ro", rig.state_dir]).returncode
        )
        with rig.daemon():
            rig.send(12)
            rig.problem("Read-only")
            subprocess.run(["mount", "-o", "remount,rw", rig.state_dir], check=True)
            rig.recovered()
        with suppress(OSError):
            (rig.state_dir / "ballast").write_bytes(bytes(2_000_000))
        with rig.daemon():
            rig.send(36)
            rig.problem("the disk is full")
            (rig.state_dir / "ballast").unlink()
            rig.recovered()
        assert rig.stored_wh() == readings_wh(54)


def test_a_stop_and_a_start_on_a_full_disk_lose_nothing(rig):
    with small_disk(rig.state_dir):
        with rig.daemon():
            rig.send(6)
        for readings in (36, 12):
            with suppress(OSError), (rig.state_dir / "ballast").open("ab") as ballast:
                ballast.write(bytes(2_000_000))
            with rig.daemon():
                rig.send(readings)
                rig.problem("the disk is full")
        (rig.state_dir / "ballast").unlink()
        with rig.daemon():
            rig.send(6)
        assert rig.stored_wh() == readings_wh(60)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2],
        lambda content: b"",
        lambda content: content[:20_000] + b"\x55" * 3000 + content[23_000:],
    ],
    ids=["cut in half", "emptied", "overwritten"],
)
def test_a_damaged_history_is_set_aside_and_restored_from_the_backup(rig, damage):
    import_simulated(rig.config, TODAY, 30)
    whole_wh, history = rig.stored_wh(), rig.state_dir / HISTORY_FILE
    with rig.daemon():
        rig.observer.latest("day")
    assert (rig.state_dir / BACKUP_FILE).exists()
    damaged = damage(history.read_bytes())
    history.write_bytes(damaged)

    with rig.daemon():
        rig.send(6)
        rig.health(lambda health: "was restored" in str(health["notes"]))

    assert rig.stored_wh() - whole_wh == readings_wh(6)
    assert next(rig.state_dir.glob(f"damaged/*/{HISTORY_FILE}")).read_bytes() == damaged


def children(parent_pid):
    lists = Path(f"/proc/{parent_pid}/task").glob("*/children")
    found = []
    for path in lists:
        with suppress(OSError):  # a thread may end as we look
            found += map(int, path.read_text().split())
    return found


def analysis_jobs():
    found = []
    for pid in children(os.getpid()):
        with suppress(OSError):
            if b"analysis.job" in Path(f"/proc/{pid}/cmdline").read_bytes():
                found.append(pid)
    return found


@pytest.mark.parametrize(("fault", "cause"), [(signal.SIGSTOP, "hung"), (signal.SIGKILL, "killed")])
def test_a_hung_or_crashed_job_is_reported_and_run_again(
    mosquitto, observer, tmp_path, fault, cause
):
    config = write_config(tmp_path, mosquitto.port)
    import_simulated(config, TODAY, 10)
    with daemon_thread(config, DrivenClock(START_S), analysis=ANALYSIS._replace(timeout_s=12)):
        os.kill(wait_for(analysis_jobs)[0], fault)
        wait_for(lambda: cause in str(observer.payloads("health")), "the failure in health")
        observer.latest("day")
        observer.latest("health", lambda health: health["state"] == "ok")


def test_a_second_daemon_on_the_same_state_is_refused(rig):
    with rig.daemon():
        second = subprocess.run([*COMMAND, "run", "-c", rig.config], capture_output=True, text=True)
        rig.send(6)
        assert rig.observer.payloads("status")[-1] == "online"
    assert second.returncode == 1
    assert second.stderr.startswith("Error: Another dayshape daemon")
    assert rig.stored_wh() == readings_wh(6)


def test_an_import_during_a_run_costs_no_reading_and_is_analysed(rig):
    with rig.daemon():
        rig.send(12)
        with HistoryWriter(rig.state_dir) as slow_import, slow_import.transaction():
            rig.send(24)
        import_simulated(rig.config, TODAY, 10)
        rig.observer.latest("day", lambda day: day["coverage"] == 1)
    assert rig.stored_wh(START_S) == readings_wh(36)


def test_a_stop_while_an_import_holds_the_history_loses_nothing(rig):
    with rig.daemon() as daemon:
        rig.send(12)
        with HistoryWriter(rig.state_dir) as slow_import, slow_import.transaction():
            daemon.terminate()
            assert daemon.wait(60) == 0
    with rig.daemon():
        rig.send(6)
    assert rig.stored_wh() == readings_wh(18)


def test_a_boot_with_the_clock_days_behind_puts_readings_where_they_belong(rig):
    with rig.daemon():
        rig.send(6)
    rig.clock.advance(HOUR_S - 60)
    rig.clock.step(-3 * DAY_S)
    with rig.daemon():
        rig.send(12)
        rig.problem("clock is not set")
        assert rig.observer.payloads("forecast/today")[1:] == []  # only the retained one
        rig.clock.step(3 * DAY_S)
        rig.send(12)
        rig.recovered()
    assert rig.stored_wh(0, START_S) == 0
    assert rig.stored_wh(START_S + HOUR_S) == readings_wh(24)


@pytest.mark.parametrize("step_s", [6 * HOUR_S, -600, -2 * DAY_S, 400 * DAY_S])
@pytest.mark.parametrize("meter", [POWER, COUNTER], ids=["power", "counter"])
def test_a_clock_step_invents_no_energy_and_recording_goes_on(
    mosquitto, observer, tmp_path, meter, step_s
):
    rig = Rig(tmp_path, mosquitto.port, observer, [meter])
    with rig.daemon():
        rig.send(30)
        rig.clock.step(step_s)
        rig.send(30)
        rig.clock.step(-step_s)
        rig.send(60)
    assert rig.stored_wh() <= 120 * WH_PER_READING + 0.01
    assert rig.stored_wh(START_S + 900, START_S + 1200) >= 29 * WH_PER_READING - 0.01


@pytest.fixture
def systemd(monkeypatch):
    """A socket that stands where systemd's would. It gives each notification, or None."""
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as end,
    ):
        end.bind(f"{folder}/notify")
        monkeypatch.setenv("NOTIFY_SOCKET", f"{folder}/notify")
        monkeypatch.setenv("WATCHDOG_USEC", "200000")

        def receive(timeout_s=30):
            end.settimeout(timeout_s)
            with suppress(TimeoutError):
                return end.recv(100).decode()

        yield receive


def test_systemd_hears_ready_alive_and_stopping_even_without_a_broker(mosquitto, tmp_path, systemd):
    mosquitto.stop()
    with daemon_process(write_config(tmp_path, mosquitto.port)):
        assert [systemd(), systemd(), systemd()] == ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]
    assert "STOPPING=1" in iter(lambda: systemd(0.1), None)


def test_watchdog_pings_stop_while_a_message_handler_is_stuck(mosquitto, tmp_path, systemd):
    with daemon_thread(write_config(tmp_path, mosquitto.port), DrivenClock(START_S)) as daemon:
        assert [systemd(), systemd()] == ["READY=1", "WATCHDOG=1"]
        with daemon._inbox._lock:  # what a handler that never returns would hold
            for _ in range(12):  # pings that were already on their way
                systemd(0.05)
            assert systemd(1) is None
        assert systemd() == "WATCHDOG=1"
