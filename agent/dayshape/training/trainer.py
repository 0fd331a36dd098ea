"""History and the previous model in, one model out."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from dayshape.analysis.model import MAX_PARTS, Method, Model, starter_model
from dayshape.analysis.table import DayTable, load_table, part_channels, stored_dates
from dayshape.config.schema import Home
from dayshape.errors import UserError
from dayshape.forecast.fitting import fit, fit_starter
from dayshape.forecast.model import ForecastModel
from dayshape.forecast.settings import LEARNING_DAYS
from dayshape.storage.history import History
from dayshape.training.patterns import train_patterns, train_starter_patterns
from dayshape.training.self_test import sealed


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
    *,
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
