"""`fleet status`, on simulated homes whose meters fail."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from shutil import copy

import numpy as np
import pytest

from dayshape.fleet.homes import FleetHomes, LatestSummary, note_heard
from dayshape.fleet.status import home_status, scale_change
from dayshape.fleet.workers import pack_home
from tests.support.fleet import FAULTS, collected_home, server_config, simulated_watts
from tests.support.models import NOW, fails, succeeds

KINDS = {"silent": "silent", "zero": "zero", "stuck": "stuck", "reversed": "reversed"}


@pytest.mark.parametrize("as_earlier_collector", [False, True])
@pytest.mark.parametrize("fault", [None, *FAULTS])
def test_each_fault_is_named_and_a_sound_home_is_not(tmp_path, fault, as_earlier_collector):
    watts = simulated_watts(30, NOW)
    if fault:
        watts[-4 * 288 :] = FAULTS[fault](watts[-4 * 288 :])
    folder = collected_home(tmp_path, 1, watts, NOW, is_checked=not as_earlier_collector)

    status = home_status(pack_home(folder), NOW)

    kinds = [problem.partition(":")[0] for problem in status.problems]
    assert kinds == ([KINDS.get(fault, "rescaled")] if fault else [])


def test_a_slip_of_scale_is_found_though_the_season_moves_the_other_way():
    power_kw = np.outer(np.geomspace(1, 6, 60), np.linspace(0.2, 2, 24))
    assert scale_change(power_kw) is None
    power_kw[45:] /= 6

    factor, row = scale_change(power_kw)

    assert (factor, row) == (pytest.approx(1 / 6, rel=0.25), pytest.approx(45, abs=1))


def test_a_meter_that_has_been_mended_is_no_longer_named():
    power_kw = np.outer(np.ones(60), np.linspace(0.2, 2, 24))
    power_kw[45:55] /= 6

    assert scale_change(power_kw[:55])
    assert scale_change(power_kw) is None


def test_a_meter_that_has_only_ever_read_one_value_is_stuck(tmp_path):
    folder = collected_home(tmp_path, 1, np.full(20 * 288, 500.0), NOW)

    assert home_status(pack_home(folder), NOW).problems[0].startswith("stuck")


def test_a_history_of_the_first_format_is_read(tmp_path):
    (homes := FleetHomes(tmp_path)).describe(gateway := "ab" * 16, "Europe/Berlin", None)
    sample = Path(__file__).parents[1] / "formats" / "history-1-model-1" / "history.sqlite"
    copy(sample, homes.folder_of(gateway))

    last = home_status(pack_home(homes.folder_of(gateway)), NOW + timedelta(9999)).last_reading

    status = home_status(pack_home(homes.folder_of(gateway)), last)
    assert (status.problems, status.coverage > 0.5) == ([], True)


def test_the_command_lists_labelled_homes_worst_first(tmp_path):
    config, now = server_config(tmp_path), datetime.now(UTC)
    sound, reporting, silent, damaged = (
        collected_home(tmp_path, n, simulated_watts(12, end, n), end)
        for n, end in enumerate([now, now, now - timedelta(3), now])
    )
    note_heard(reporting, LatestSummary(faults=["negative"]))
    (damaged / "history.sqlite").write_bytes(b"not a database" * 100)
    succeeds("fleet", "label", "-c", config, silent.name, "[red]Mühlweg 3")
    assert "4 homes" in fails("fleet", "label", "-c", config, "00", "All")

    lines = succeeds("fleet", "status", "-c", config, "--json", "--workers", 1).splitlines()
    table = succeeds("fleet", "status", "-c", config, "--workers", 1)

    homes = list(map(json.loads, lines))
    assert [(h["id"], h["label"], [p.split(":")[0] for p in h["problems"]]) for h in homes] == [
        (damaged.name, None, ["broken"]),
        (silent.name, "[red]Mühlweg 3", ["silent"]),
        (reporting.name, None, ["negative"]),
        (sound.name, None, []),
    ]
    assert homes[-1]["coverage"] > 0.9
    assert 0 < homes[-1]["mae_kwh"] < 10
    assert "[red]Mühlweg 3" in table
    assert "4 homes: 3 with problems" in table


@pytest.mark.parametrize("fault", ["a tenth", "times 10", "zero"])
def test_a_fault_is_still_named_after_weeks(tmp_path, fault):
    watts = simulated_watts(60, NOW)
    watts[-20 * 288 :] = FAULTS[fault](watts[-20 * 288 :])

    assert home_status(pack_home(collected_home(tmp_path, 1, watts, NOW)), NOW).problems
