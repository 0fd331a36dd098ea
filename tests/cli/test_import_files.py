"""`import` and `export` as users call them."""

import json
from datetime import datetime
from itertools import accumulate
from zoneinfo import ZoneInfo

import pytest
from click.testing import CliRunner

from dayshape.cli.main import dayshape
from tests.support.history_files import AUTUMN, JUNE, power_lines, times, uneven_wh


class Shell:
    def __init__(self, folder, zone="Europe/Berlin"):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        (folder / "c.yaml").write_text(f"home: {{timezone: {zone}}}\nstate_dir: state\n")

    def run(self, command, *arguments, status=0):
        words = [command, "-c", str(self.folder / "c.yaml"), *arguments]
        result = CliRunner().invoke(dayshape, words, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stderr if status else result.stdout

    def load(self, lines, *arguments, status=0):
        (path := self.folder / "meter.csv").write_text("\n".join(lines))
        return self.run("import", str(path), *arguments, status=status)


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def test_import_prints_the_span_total_gaps_and_rejected_rows(shell):
    lines = power_lines(JUNE, [500] * 10)
    lines[4] = lines[4].replace("500", "broken")

    printed = shell.load(lines)

    assert "2025-06-20 00:00 to 2025-06-20 10:00, every 60 min" in printed
    assert "4.50 kWh" in printed
    assert "the longest 1 hours from 2025-06-20 03:00" in printed
    assert "not a number (line 5, 'broken')" in printed
    assert "Nothing new" in shell.load(lines)


def test_programs_get_json(shell):
    summary = json.loads(shell.load(power_lines(JUNE, [500, 700]), "--json"))
    rows = [json.loads(line) for line in shell.run("export", "--json").splitlines()]

    assert (summary["files"][0]["meter"]["energy_kwh"], summary["changes"]["added_hours"]) == (
        1.2,
        2,
    )
    assert [(row["power_w"], row["temperature_c"]) for row in rows] == [(500, None), (700, None)]


def test_options_reach_the_reader(shell):
    lines = [
        "Zeit;Nr;x",
        "01/02/2025 01:00;1;-1.500",
        "01/02/2025 02:00;1;-2.000",
        "01/02/2025 02:00;2;7",
    ]
    options = "--column x --unit wh --decimal comma --date-order dmy --timezone UTC --stamps end"

    shell.load(lines, *options.split(), "--where", "Nr=1", "--kind", "interval", "--invert")

    assert shell.run("export").split()[1] == "2025-02-01T01:00:00+01:00,1500.0,1500.0,1.0,,,,"


@pytest.mark.parametrize("option", ["--timezone", "--encoding", "--where", "--unit", "--column"])
def test_a_wrong_option_is_named(shell, option):
    assert "'nonsense'" in shell.load(
        power_lines(JUNE, [5, 5]),
        option,
        "nonsense",
        status=1 if option in ("--unit", "--column") else 2,
    )


def test_export_shows_a_gap_as_unknown_and_power_over_the_covered_time(shell):
    lines = power_lines(JUNE, [800] * 180, minutes=1)
    shell.load(lines[:31] + lines[121:])

    assert shell.run("export", "--step", "1h").splitlines() == [
        "timestamp,energy_wh,power_w,coverage,temperature_c,humidity_pct,wind_speed_ms,"
        "irradiance_wm2",
        "2025-06-20T00:00:00+02:00,400.0,800.0,0.5,,,,",
        "2025-06-20T01:00:00+02:00,,,0.0,,,,",
        "2025-06-20T02:00:00+02:00,800.0,800.0,1.0,,,,",
    ]


def test_export_follows_the_local_hours_of_a_half_hour_zone(tmp_path):
    shell = Shell(tmp_path, "Asia/Kolkata")
    shell.load(power_lines(datetime(2025, 6, 20, tzinfo=ZoneInfo("Asia/Kolkata")), [100, 900]))

    assert shell.run("export").splitlines()[2].startswith("2025-06-20T01:00:00+05:30,900.0,")


def test_export_says_when_there_is_no_history(shell):
    assert "no history" in shell.run("export", status=1)


def mixed_history(shell):
    """Import a counter with an outage, minutes with gaps, weather and solar."""
    totals = accumulate(uneven_wh(200), initial=5_000_000)
    counter = [
        f"{t.isoformat()},{wh}" for t, wh in zip(times(AUTUMN, 201, 15), totals, strict=True)
    ]
    shell.load(["time,total Wh", *counter[:50], *counter[71:]])
    minutes = power_lines(times(AUTUMN, 60)[-1], uneven_wh(300), minutes=1)
    shell.load(minutes[:43] + minutes[66:100] + minutes[190:])
    shell.load(["date,temperature_c,wind_speed_ms", "2025-10-25,4.25,", "2025-10-26,6,3"])
    shell.load(power_lines(AUTUMN, [200] * 5), "--role", "solar")


@pytest.mark.parametrize("step", ["5min", "1h"])
def test_an_export_imports_again_elsewhere(shell, tmp_path, step):
    mixed_history(shell)
    other = Shell(tmp_path / "other")

    other.load(shell.run("export", "--step", step).splitlines())

    ours, theirs = (
        home.run("export", "--step", step, "--json").splitlines() for home in (shell, other)
    )
    assert len(ours) == len(theirs)
    for row, again in zip(ours, theirs, strict=True):
        stamp, *values = json.loads(row).values()
        assert list(json.loads(again).values()) == [
            stamp,
            *(pytest.approx(v, abs=0.1) for v in values),
        ]


@pytest.mark.parametrize("step", ["5min", "1h"])
def test_an_export_changes_nothing_in_its_own_history(shell, step):
    mixed_history(shell)
    before = shell.run("export", "--step", "5min")

    assert "Nothing new" in shell.load(shell.run("export", "--step", step).splitlines())
    assert shell.run("export", "--step", "5min") == before
