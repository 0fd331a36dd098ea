"""Train every home of a fleet, and learn a starter from them all.

A home's model is stored as soon as it is ready, with a fingerprint of what it was trained on.
That is all there is to skipping unchanged homes and to resuming after an interruption.
"""

import hashlib
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Final, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from dayshape.analysis.model import Model, current_model, encode_model, starter_model
from dayshape.analysis.table import DayTable, load_table
from dayshape.config.schema import HomeSettings
from dayshape.errors import UserError
from dayshape.fleet.homes import HOME_FAULTS, TRAINED_ON_FILE, config_of, last_heard
from dayshape.fleet.status import check_meter
from dayshape.fleet.workers import Broken, HomeBatch, Parcel, release
from dayshape.storage.files import write_atomically
from dayshape.storage.history import read_history
from dayshape.storage.models import ModelStore
from dayshape.training.self_test import sealed
from dayshape.training.trainer import (
    TooFewDaysError,
    fit_demand,
    retrain,
    table_before,
    train_starter,
)

# All are in memory at once. Ids are random, so the first by id are a fair sample.
STARTER_HOMES: Final = 50
STARTER_SPAN: Final = timedelta(days=364)
# Patterns take two thirds of a training's time. Past this many days, one more barely moves them.
SETTLED_DAYS: Final = 120
PATTERN_NIGHTS: Final = 7


class Trained(NamedTuple):
    outcome: Literal["trained", "unchanged", "waiting", "broken"]
    detail: str  # the model's id, or why there is none
    has_problems: bool = False  # of its meter, which `fleet status` names
    model: bytes = b""  # its own, if it has one
    home: str | None = None  # whom that model is for
    state_dir: Path = Path()
    trained_on: bytes = b""


def train_fleet(
    batch: HomeBatch, now: datetime, least_days: int, everything: bool
) -> Iterator[tuple[Path, Trained]]:
    """Yield each home as it is done, and its new model stored."""
    job = partial(train_home, now=now, least_days=least_days, everything=everything)
    for folder, result in batch.run(job):
        if isinstance(result, Broken):
            result = Trained("broken", result.reason)
        elif result.outcome == "trained":
            try:
                ModelStore(result.state_dir).install(result.model)
                write_atomically(result.state_dir / TRAINED_ON_FILE, result.trained_on)
            except HOME_FAULTS as error:
                result = Trained("broken", str(error))
        yield folder, result._replace(has_problems=True) if last_heard(folder).faults else result


def train_home(parcel: Parcel, now: datetime, least_days: int, everything: bool) -> Trained:
    home, model = parcel.home, parcel.model()
    with parcel.open_history() as history:
        has_problems = bool(check_meter(history, home.timezone, now).problems)
        table = table_before(history, home, now.astimezone(home.timezone).date())
        digest = fingerprint(table, home)
        # The id is part of the record, so that a home whose model was lost is trained again.
        is_new = everything or parcel.trained_on != f"{model.id} {digest}\n".encode()
        try:
            if is_new and not everything and keeps_patterns(table, home, model, now):
                model = with_new_forecast(table, home, model, now)
            elif is_new:
                model = retrain(history, home, model, now, least_days)
        except TooFewDaysError as error:
            return Trained("waiting", str(error), has_problems)
    return Trained(
        "trained" if is_new else "unchanged",
        model.id,
        has_problems,
        encode_model(model),
        model.home,
        parcel.state_dir,
        f"{model.id} {digest}\n".encode(),
    )


def fingerprint(table: DayTable, home: HomeSettings) -> str:
    away = [day for day in table.announcements.away if table.row_of(day) < len(table)]
    settings = [release(), home.name, home.timezone.key, home.country, table.first_date, away]
    digest = hashlib.sha256(msgspec.json.encode(settings))
    for field in fields(table):
        if isinstance(values := getattr(table, field.name), np.ndarray):
            digest.update(b"%d " % zlib.crc32(values.tobytes()))
    return digest.hexdigest()


def keeps_patterns(table: DayTable, home: HomeSettings, model: Model, now: datetime) -> bool:
    """A settled home learns its patterns once a week, each home on a night of its own."""
    today = now.astimezone(home.timezone).date()
    since_its_night = (today.toordinal() + zlib.crc32(home.name.encode())) % PATTERN_NIGHTS
    return (
        (model.home, model.timezone) == (home.name, home.timezone.key)
        and model.first_date == table.first_date
        and not model.parts
        and sum(pattern.days for pattern in model.patterns.patterns) >= SETTLED_DAYS
        and 0 < (today - model.patterns.dates[1]).days - 1 <= since_its_night
    )


def with_new_forecast(table: DayTable, home: HomeSettings, model: Model, now: datetime) -> Model:
    demand = fit_demand(table, home, starter_model().forecaster(), model.method)
    last_date = table.date_of(len(table) - 1)
    return sealed(
        replace(model, created_at=now.astimezone(UTC), last_date=last_date, demand=demand)
    )


def fleet_starter(folders: Sequence[Path], now: datetime) -> Model:
    """Learn from the last year of a sample of homes, each of which has a model of its own."""
    if not folders:
        raise UserError("No home has enough days to learn a starter from yet.")
    tables = []
    for folder in sorted(folders)[:STARTER_HOMES]:
        config = config_of(folder)
        own = current_model(config.state_dir)
        first = max(own.first_date, own.last_date - STARTER_SPAN)
        with read_history(config.state_dir) as history:
            tables.append(load_table(history, config.home.timezone, first, own.last_date))
    return train_starter(tables, now)
