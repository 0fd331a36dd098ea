"""History and the previous model in, one model out: a home's own, or a starter from many."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Final

import numpy as np
from msgspec.structs import replace
from numpy.lib.stride_tricks import sliding_window_view

from dayshape.analysis.model import MAX_PARTS, Model, starter_model
from dayshape.analysis.table import (
    DAY,
    WILD_RATIO,
    DayTable,
    load_table,
    part_channels,
    recent_level_w,
    stored_dates,
)
from dayshape.arrays import Flags, Ints, coarsen
from dayshape.config.schema import HomeSettings
from dayshape.errors import UserError
from dayshape.forecast.fitting import fit, fit_starter
from dayshape.forecast.model import ForecastModel
from dayshape.forecast.paper import NoWeatherError
from dayshape.forecast.settings import LEARNING_DAYS
from dayshape.patterns.learning import learn_patterns
from dayshape.patterns.mixture import FLOOR_W
from dayshape.patterns.model import Method, PatternModel
from dayshape.patterns.naming import TrainingDays
from dayshape.storage.history import History
from dayshape.training.self_test import sealed

LEAST_DAYS: Final = 3
STARTER_REFERENCE_W: Final = 500.0
# Shared equally, so that a long history outweighs no other home.
STARTER_DAYS: Final = 3600
# No house holds its power this steady for hours on end, far above its usual quiet hours.
STUCK_HOURS: Final = 12
STUCK_SHARE: Final = 0.002


class TooFewDaysError(UserError):
    """A home must wait for a model of its own."""


def table_before(history: History, home: HomeSettings, until: date = date.max) -> DayTable:
    """Return every stored day before `until`, which may be none."""
    first, last = stored_dates(history, home.timezone) or (date(2000, 1, 2), date(2000, 1, 1))
    return load_table(history, home.timezone, first, min(last, max(until, first) - DAY))


def train_model(
    history: History,
    home: HomeSettings,
    previous: Model,
    now: datetime,
    until: date | None = None,
    pattern_count: int | None = None,
    method: Method = "default",
    progress: Callable[[float], None] = lambda _share: None,
) -> Model:
    """Train on the finished days, or only on those before `until`."""
    today = now.astimezone(home.timezone).date()
    table = table_before(history, home, min(until or today, today))
    starter = (previous if previous.is_starter else starter_model()).forecaster()
    model = Model(
        created_at=now.astimezone(UTC),
        home=home.name,
        timezone=home.timezone.key,
        method=method,
        chosen_patterns=pattern_count,
        first_date=table.first_date,
        last_date=table.date_of(len(table) - 1),
        patterns=train_patterns(table, previous.patterns, pattern_count, method, progress),
        demand=fit_demand(table, home, starter, method),
        parts=_fit_parts(history, home, table, starter),
    )
    return sealed(model)


def retrain(
    history: History, home: HomeSettings, previous: Model, now: datetime, least_days: int
) -> Model:
    """Train the successor of `previous`, with its method and any chosen number of patterns."""
    today = now.astimezone(home.timezone).date()
    first, _ = stored_dates(history, home.timezone) or (today, today)
    # A model that knows days from elsewhere must not give way to one of the few that are here.
    is_fresh_start = previous.is_starter or previous.first_date < first or first >= today
    if is_fresh_start and (days := table_before(history, home, today).judged.sum()) < least_days:
        name = "the starter" if previous.is_starter else f"model {previous.id}"
        reason = f"{name} serves until the home has {least_days} usable days, and it has {days}"
        remedy = ". If it learned from wrong readings, use `dayshape model rollback starter`"
        raise TooFewDaysError(reason if previous.is_starter else reason + remedy)
    return train_model(
        history, home, previous, now, pattern_count=previous.chosen_patterns, method=previous.method
    )


def fit_demand(
    table: DayTable, home: HomeSettings, starter: ForecastModel, method: Method
) -> ForecastModel:
    """The second paper's forecast needs weather. Without any, the first's patterns still stand."""
    series = table.series(home.country)
    with suppress(NoWeatherError):
        return fit(series, starter, paper=method == "paper").to_store()
    return fit(series, starter).to_store()


def _fit_parts(
    history: History, home: HomeSettings, table: DayTable, starter: ForecastModel
) -> dict[str, ForecastModel]:
    last, models = table.date_of(len(table) - 1), {}
    first = max(table.first_date, last - LEARNING_DAYS * DAY)
    for name, channel in list(part_channels(history, last).items())[-MAX_PARTS:]:
        series = load_table(history, table.zone, first, last, channel).series(home.country)
        with suppress(UserError):  # the starter serves a part that is too new
            models[name] = fit(series, starter).to_store()
    return models


def train_patterns(
    table: DayTable,
    previous: PatternModel | None = None,
    count: int | None = None,
    method: Method = "default",
    progress: Callable[[float], None] = lambda _share: None,
) -> PatternModel:
    """Learn a home's patterns. Ids and names carry over from its own, but not from a starter's."""
    _require_days(len(rows := _sound_rows(table)))
    if count and count > len(rows):
        raise UserError(
            f"--patterns {count}: {len(rows)} usable days allow 1 to {len(rows)} patterns. "
            "Choose from those, or leave the option out."
        )
    own = previous if previous and previous.reference_w is None else None
    return learn_patterns(training_days(table, rows), own, count, method, progress)


def training_days(table: DayTable, rows: Ints) -> TrainingDays:
    dates = np.datetime64(table.first_date) + rows
    return TrainingDays(dates, table.imports_w[rows], table.step_h[rows], table.temperature_c[rows])


def _sound_rows(table: DayTable) -> Ints:
    """Return the days to learn from. Where most are doubtful, that is just how the home is."""
    judged = np.flatnonzero(table.judged)
    sound = judged[~doubtful_days(table)[judged]]
    return sound if len(sound) >= max(len(judged) / 2, LEAST_DAYS) else judged


def doubtful_days(table: DayTable) -> Flags:
    """Return the days that look like a meter's fault: stuck, dead, reversed or far too high.

    Nothing is learned from these, so a real day among them costs little. The day on either side
    of a run is doubtful too, since a fault seldom begins at midnight.
    """
    doubtful = np.zeros(len(table), bool)
    if not table.judged.any():
        return doubtful
    hourly_w = coarsen(table.power_w[table.judged], 24)
    # Low, middle and high hours of each day, and the same of the days in the months around it.
    levels_w = np.sort(np.abs(hourly_w))[:, [2, 12, 21]]
    around = sliding_window_view(np.pad(levels_w, [(45, 45), (0, 0)], "symmetric"), 91, axis=0)
    usual_w = np.median(around, axis=2) + FLOOR_W
    night_w = np.median(hourly_w[:, :5], axis=1)
    spans_w = sliding_window_view(hourly_w, STUCK_HOURS, axis=1)
    steady = np.ptp(spans_w, axis=2) <= STUCK_SHARE * spans_w[..., 0]
    doubtful[table.judged] = (
        (steady & (spans_w[..., 0] > 2 * usual_w[:, :1])).any(axis=1)
        | (hourly_w == 0).all(axis=1)
        | (night_w < 0) & (np.median(night_w) > 0)
        | (levels_w > WILD_RATIO * usual_w).all(axis=1)
    )
    return np.convolve(doubtful, [1, 1, 1])[1:-1] > 0


def _require_days(days: int) -> None:
    if days < LEAST_DAYS:
        raise UserError(
            f"Patterns need {LEAST_DAYS} days with hourly or finer readings for most of the day, "
            f"and the history to train on has {days}. Import more, or wait: the starter model "
            "gives results meanwhile."
        )


def train_starter(tables: Sequence[DayTable], now: datetime) -> Model:
    """Learn across homes what a new home starts from."""
    features = starter_model().demand.features
    model = Model(
        created_at=now.astimezone(UTC),
        home=None,
        timezone=None,
        method="default",
        first_date=min(table.first_date for table in tables),
        last_date=max(table.date_of(len(table) - 1) for table in tables),
        patterns=train_starter_patterns(tables),
        demand=fit_starter([table.series() for table in tables], features, None),
    )
    return sealed(model)


def train_starter_patterns(tables: Sequence[DayTable]) -> PatternModel:
    """Learn patterns across homes, each day scaled by its own home's level at the time."""
    homes = []
    for table in tables:
        rows = _sound_rows(table)
        wanted = min(len(rows), max(STARTER_DAYS // len(tables), 1))
        rows = rows[np.linspace(0, len(rows) - 1, wanted).astype(np.intp)]
        levels_w = np.array([recent_level_w(table.rows(0, row + 1)) for row in rows.tolist()])
        own = training_days(table, rows)
        scales = STARTER_REFERENCE_W / levels_w[:, None]
        homes.append((own.dates, own.power_w * scales, own.step_h))
    dates, power_w, step_h = map(np.concatenate, zip(*homes, strict=True))
    _require_days(len(dates))
    days = TrainingDays(dates, power_w, step_h, np.full(len(dates), np.nan), of_one_home=False)
    return replace(learn_patterns(days, None, None, "default"), reference_w=STARTER_REFERENCE_W)
