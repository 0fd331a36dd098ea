"""Simulated homes with a stored history, and sound and unsound models for them."""

import json
import re
from datetime import UTC, date, datetime, timedelta

import numpy as np
import yaml
from click.testing import CliRunner
from msgspec.structs import replace

from dayshape.analysis.model import _content_id, current_model, encode_model, starter_model
from dayshape.cli.main import dayshape
from dayshape.config.loading import load_config
from dayshape.demo.home import SimulatedHome
from dayshape.records.readings import HOUR_S, WeatherHour
from dayshape.storage.history import HistoryWriter, read_history
from dayshape.training.gate import open_gate
from dayshape.training.self_test import sealed
from dayshape.training.trainer import train_model
from tests.support.daemon import BERLIN
from tests.support.day_tables import stored_home

TODAY = date(2026, 6, 10)
NOW = datetime(2026, 6, 10, 8, tzinfo=UTC)


def store_days(folder, days, until=TODAY, seed=1, scale=1):
    """Store simulated days up to the one before `until` in `folder`/state."""
    home, first = SimulatedHome(seed, BERLIN), until - timedelta(days)
    simulated = (home.day(first + timedelta(n)) for n in range(days))
    times_s, power_w = map(np.concatenate, zip(*simulated, strict=True))
    stored_home(folder, scale * power_w, first, BERLIN.key)
    hours_s = times_s[times_s % HOUR_S == 0]
    with HistoryWriter(folder / "state") as history, history.transaction():
        history.put_weather(map(WeatherHour, hours_s.tolist(), *home.weather(hours_s).T.tolist()))


def simulated_home(folder, days, name="home", **options):
    """Return the config file of a home with that many days stored."""
    folder.mkdir(parents=True, exist_ok=True)
    if days:
        store_days(folder, days, **options)
    path = folder / "dayshape.yaml"
    home = {"name": name, "timezone": BERLIN.key}
    path.write_text(yaml.safe_dump({"home": home, "state_dir": "state"}))
    return path


def trained(config_path, now=NOW, **options):
    config = load_config(config_path)
    with read_history(config.state_dir) as history:
        return train_model(history, config.home, starter_model(), now, **options)


def admit(config_path, model, source="install", now=NOW, **options):
    config = load_config(config_path)
    content = model if isinstance(model, bytes) else encode_model(model)
    with open_gate(config.state_dir, config.home, now) as gate:
        return gate.admit(content, source, **options)


def serving(config_path):
    return current_model(load_config(config_path).state_dir)


def successor(model, hours=1, **changes):
    """Return a model as good as `model`, made later and with an id of its own."""
    patterns = replace(model.patterns, next_id=model.patterns.next_id + abs(hours))
    created_at = model.created_at + timedelta(hours=hours)
    return sealed(replace(model, **{"created_at": created_at, "patterns": patterns} | changes))


def with_reversed_weights(model):
    """Return a valid model that forecasts so badly that the network cannot make up for it."""
    horizons = [
        replace(one, weights={name: 2 - 8 * w for name, w in one.weights.items()})
        for one in model.demand.horizons
    ]
    return successor(model, demand=replace(model.demand, horizons=horizons))


def edited(model, **changes):
    """Return a file with changed keys and an id to match, as a faulty trainer might write."""
    return file_of(json.loads(encode_model(model)) | changes)


def file_of(document):
    return json.dumps(document | {"id": _content_id(document)}).encode()


def with_nan_weight(model):
    return re.sub(rb'("weights":\{"\w+":)[^,]+', rb"\1NaN", encode_model(model), count=1)


def run(*arguments):
    """Run a command in this process. A traceback fails the test."""
    return CliRunner().invoke(dayshape, list(map(str, arguments)), catch_exceptions=False)


def succeeds(*arguments):
    result = run(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def fails(*arguments):
    result = run(*arguments)
    assert result.exit_code == 1, result.output
    return result.stderr
