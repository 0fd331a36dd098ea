"""Three simulated years of one meter with weather, through the real daemon and Mosquitto.

    python -m tests.benchmarks.soak [MONTHS] [HOURS]

Every five-minute reading is sent, twelve hours of them at a time, and the clock moves on as soon as
they are stored. So commits are fewer than in real years, and analysis and training run back to back
instead of once for every hour and night. With HOURS at 1 it takes several times as long.
"""

import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path

from dayshape.demo.home import SimulatedHome
from dayshape.records.readings import HOUR_S, SLOT_S, midnight_s
from dayshape.storage.history import HISTORY_FILE
from tests.benchmarks.processes import cpu_s, job_cost, print_rows, resident_mib
from tests.support import driven_daemon
from tests.support.daemon import (
    BERLIN,
    COUNTER,
    STAMPED_POWER,
    daemon_process,
    stored_wh,
    write_config,
)
from tests.support.mosquitto import Mosquitto, Observer

FIRST = date(2023, 1, 1)
WEATHER = {
    "topic": "home/weather",
    "temperature": {"field": "c", "unit": "C"},
    "humidity": {"field": "pct"},
    "wind": {"field": "ms", "unit": "m/s"},
    "time": {"field": "t"},
}


def play_day(home, day, clock, observer, total_wh, step_h):
    times_s, powers_w = home.day(day)
    rows = list(
        zip(times_s.tolist(), powers_w.tolist(), home.weather(times_s).tolist(), strict=True)
    )
    step_slots = step_h * HOUR_S // SLOT_S
    for first in range(0, len(rows), step_slots):
        messages, batch = [], rows[first : first + step_slots]
        for time_s, watts, (c, pct, ms) in batch:
            messages.append(("home/meter", {"t": time_s, "w": watts, "wh": round(total_wh, 1)}))
            total_wh += watts * SLOT_S / HOUR_S
            if time_s % HOUR_S == 0:
                messages.append(("home/weather", {"t": time_s, "c": c, "pct": pct, "ms": ms}))
        if first == 0:
            messages.append(("home/forecast", home.open_meteo_forecast(int(times_s[0]))))
        handled = clock.cells[driven_daemon.MESSAGES]
        clock.advance(len(batch) * SLOT_S)
        observer.publish_all(messages)
        clock.wait_until(driven_daemon.MESSAGES, handled + len(messages))
        clock.wait_until(driven_daemon.TICKS, clock.cells[driven_daemon.TICKS] + 1)
    return total_wh


def main(folder, port, months=36, step_h=12):
    config = write_config(
        folder,
        port,
        [STAMPED_POWER | COUNTER],
        weather=[WEATHER],
        weather_forecast=[{"device": "open-meteo", "topic": "home/forecast"}],
        updates={},
    )
    home, total_wh, rows = SimulatedHome(57, BERLIN), 1e6, []
    clock = driven_daemon.SharedClock(config, midnight_s(FIRST, BERLIN) + 10)
    with (
        Observer(port, "dayshape/home/health") as observer,
        daemon_process(config, driven_daemon.COMMAND) as daemon,
    ):
        observer.latest("health")
        day = FIRST
        for month in range(1, months + 1):
            while (day.year - FIRST.year) * 12 + day.month == month:
                total_wh = play_day(home, day, clock, observer, total_wh, step_h)
                day += timedelta(days=1)
                # Running ahead of the broker would fill the daemon's queue, as an outage does.
                observer.latest("health", lambda h, day=day: h["time"].startswith(str(day)))
            if month in (2, 6) or month % 12 == 0:
                health = observer.latest(
                    "health", lambda h, day=day: h["analysed_at"].startswith(str(day))
                )
                job = job_cost(config, clock.now_s())
                history_mb = (folder / "state" / HISTORY_FILE).stat().st_size / 1e6
                figures = (resident_mib(daemon.pid), job.seconds, job.peak_mib, history_mb)
                figures += (cpu_s(daemon.pid),)
                rows.append([month, *(f"{figure:.2f}" for figure in figures), health["state"]])
    names = ["Month", "Daemon MiB", "Job s", "Job MiB", "History MB", "Daemon CPU s", "Health"]
    print_rows(names, *rows)
    print(f"Sent {(total_wh - 1e6) / 1000:.1f} kWh, stored {stored_wh(config) / 1000:.1f} kWh.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, Mosquitto(Path(name)) as broker:
        main(Path(name), broker.port, *map(int, sys.argv[1:]))
