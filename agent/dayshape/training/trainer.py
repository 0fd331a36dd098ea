"""History and the previous model in, one model out."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Final

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from dayshape.analysis.levels import (
    doubtful_days,
    recent_level_w,
)
from dayshape.analysis.model import MAX_PARTS, Method, Model, starter_model
from dayshape.analysis.table import (
    LEAST_COVERAGE,
    DayTable,
    load_table,
    part_channels,
    stored_dates,
)
from dayshape.arrays import Ints
from dayshape.config.schema import Home
from dayshape.errors import UserError
from dayshape.forecast.fitting import fit, fit_starter
from dayshape.forecast.model import ForecastModel
from dayshape.forecast.settings import LEARNING_DAYS
from dayshape.patterns.learning import learn_patterns
from dayshape.patterns.model import MAX_PATTERNS, PatternMethod, PatternModel
from dayshape.patterns.naming import TrainingDays
from dayshape.storage.history import History
from dayshape.training.self_test import sealed

LEAST_DAYS: Final = 3
STARTER_REFERENCE_W: Final = 500.0
# Shared equally, so that a long history outweighs no other home.
STARTER_DAYS: Final = 3600


def train_patterns(
    table: DayTable,
    previous: PatternModel | None,
    count: int | None,
    method: PatternMethod,
    progress: Callable[[float], None],
) -> PatternModel:
    """Learn a home's patterns. Those that `previous` also had keep their ids and names."""
    rows = _sound_rows(table)
    _require_days(len(rows))
    if count is not None and not 1 <= count <= (most := min(len(rows), MAX_PATTERNS)):
        raise UserError(
            f"--patterns {count}: {len(rows)} usable days allow 1 to {most} patterns. "
            "Choose from those, or leave the option out."
        )
    days = TrainingDays(
        _dates(table, rows),
        table.imports_w[rows],
        table.step_h[rows],
        table.temperature_c[rows],
    )
    if previous and previous.reference_w is not None:
        previous = None
    return learn_patterns(days, previous, count, method, progress)


def train_starter_patterns(tables: Sequence[DayTable]) -> PatternModel:
    """Learn patterns across homes, each day scaled by its own home's level at the time."""
    homes = []
    for table in tables:
        rows = _sound_rows(table)
        wanted = min(len(rows), max(STARTER_DAYS // len(tables), 1))
        rows = rows[np.linspace(0, len(rows) - 1, wanted).astype(np.intp)]
        levels_w = np.array([recent_level_w(table.rows(0, row + 1)) for row in rows.tolist()])
        power_w = table.imports_w[rows] * (STARTER_REFERENCE_W / levels_w[:, None])
        homes.append((_dates(table, rows), power_w, table.step_h[rows]))
    _require_days(sum(len(dates) for dates, *_ in homes))
    dates, power_w, step_h = (np.concatenate(column) for column in zip(*homes, strict=True))
    days = TrainingDays(dates, power_w, step_h, np.full(len(dates), np.nan), of_one_home=False)
    model = learn_patterns(days, None, None, "default", lambda _share: None)
    return replace(model, reference_w=STARTER_REFERENCE_W)


def _sound_rows(table: DayTable) -> Ints:
    """Return the days to learn from. Where most are doubtful, that is just how the home is."""
    judged = np.flatnonzero(table.judged)
    sound = judged[~doubtful_days(table)[judged]]
    return sound if len(sound) >= max(len(judged) / 2, LEAST_DAYS) else judged


def _dates(table: DayTable, rows: Ints) -> NDArray[np.datetime64]:
    return np.datetime64(table.first_date) + rows


def _require_days(days: int) -> None:
    if days < LEAST_DAYS:
        raise UserError(
            f"Patterns need {LEAST_DAYS} days with hourly or finer readings for "
            f"{LEAST_COVERAGE:.0%} of the day, and the history has {days}. Import more, or wait: "
            "the starter model gives results meanwhile."
        )


def table_before(history: History, home: Home, until: date) -> DayTable:
    """Return every stored day before `until`."""
    stored = stored_dates(history, home.timezone)
    if stored is None or stored[0] >= until:
        raise UserError(
            f"{history.path} holds no meter readings from before {until}. Import some with "
            "`dayshape import`, or let `dayshape run` collect them."
        )
    return load_table(history, home.timezone, stored[0], min(stored[1], until - timedelta(days=1)))


def train_model(
    history: History,
    home: Home,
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
    own_patterns = None if previous.is_starter else previous.patterns
    starter = previous if previous.is_starter else starter_model()
    model = Model(
        created_at=now.astimezone(UTC),
        home=home.name,
        timezone=home.timezone.key,
        method=method,
        chosen_patterns=pattern_count,
        first_date=table.first_date,
        last_date=table.date_of(len(table) - 1),
        patterns=train_patterns(table, own_patterns, pattern_count, method, progress),
        demand=fit(
            table.series(home.country), starter.forecaster(), paper=method == "paper"
        ).to_store(),
        parts=_fit_parts(history, home, table, starter),
    )
    return sealed(model)


def _fit_parts(
    history: History, home: Home, table: DayTable, starter: Model
) -> dict[str, ForecastModel]:
    last, models = table.date_of(len(table) - 1), {}
    first = max(table.first_date, last - timedelta(days=LEARNING_DAYS))
    for name, channel in list(part_channels(history, last).items())[-MAX_PARTS:]:
        series = load_table(history, table.zone, first, last, channel).series(home.country)
        with suppress(UserError):  # the starter serves a part that is too new
            models[name] = fit(series, starter.forecaster()).to_store()
    return models


def train_starter(tables: Sequence[DayTable], now: datetime) -> Model:
    """Learn across homes what a new home starts from."""
    model = Model(
        created_at=now.astimezone(UTC),
        home=None,
        timezone=None,
        method="default",
        first_date=min(table.first_date for table in tables),
        last_date=max(table.date_of(len(table) - 1) for table in tables),
        patterns=train_starter_patterns(tables),
        demand=fit_starter(
            [table.series() for table in tables], starter_model().demand.features, None
        ),
    )
    return sealed(model)
