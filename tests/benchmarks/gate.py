"""How often the gate refuses good models and bad ones, on the public homes.

    python -m tests.benchmarks.gate FOLDER

Homes are imported into FOLDER the first time. Each is then trained at several points of its
history, and again on the night after, with the clock set to that night.
"""

import sys
import tempfile
from collections import Counter
from datetime import date, datetime, time, timedelta
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from dayshape.analysis.model import current_model, encode_model
from dayshape.config.loading import load_config
from dayshape.records.jobs import DAYS_FOR_OWN_MODEL
from dayshape.storage.history import HISTORY_FILE, read_history
from dayshape.storage.models import ModelStore
from dayshape.training.gate import open_gate, train_nightly
from dayshape.training.self_test import sealed
from dayshape.training.trainer import table_before
from tests.benchmarks.homes import home_names, imported_home

STOPS = 12


def attempts(config, state_dir, stranger):
    """Yield each kind of candidate with the gate's verdict."""
    home = config.home
    (state_dir / HISTORY_FILE).symlink_to(config.state_dir / HISTORY_FILE)
    with read_history(state_dir) as history:
        table = table_before(history, home, date.max)
    for row in np.linspace(DAYS_FOR_OWN_MODEL + 2, len(table) - 1, STOPS).astype(int):
        for nights, kind in enumerate(["after weeks without training", "the night after another"]):
            now = datetime.combine(table.date_of(row + nights), time(4), home.timezone)
            with open_gate(state_dir, home, now) as gate:
                yield "a first model" if gate.serving.is_starter else kind, train_nightly(gate)
    with open_gate(state_dir, home, now + timedelta(hours=1)) as gate:
        own = gate.serving
        if stranger:
            disguised = replace(own, patterns=stranger.patterns, demand=stranger.demand)
            content = encode_model(sealed(replace(disguised, created_at=gate.now)))
            yield "another home's, relabelled", gate.admit(content, "install")
    ModelStore(state_dir).install(encode_model(own))


def main(folder):
    tried, refused, stranger = Counter(), Counter(), None
    for name in home_names():
        config = load_config(imported_home(name, folder))
        with tempfile.TemporaryDirectory() as scratch:
            for kind, attempt in attempts(config, Path(scratch), stranger):
                tried[kind] += attempt.outcome != "waiting"
                refused[kind] += attempt.outcome == "refused"
                if attempt.outcome == "refused" and attempt.source == "nightly":
                    print(f"{name}, {attempt.time:%Y-%m-%d}: {attempt}", file=sys.stderr)
            stranger = current_model(Path(scratch))
    print(f"{'Candidate':32}{'Tried':>7}{'Refused':>9}")
    for kind, count in tried.items():
        print(f"{kind:32}{count:7}{refused[kind]:9}")


if __name__ == "__main__":
    main(sys.argv[1])
