"""Train the demand model: a home's own, or a starter across homes."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from dayshape.analysis.hourly import hourly_days
from dayshape.analysis.model import Method
from dayshape.analysis.table import DayTable
from dayshape.config.schema import Home
from dayshape.demand.days import FILL_DAYS
from dayshape.demand.learning import learn_home, learn_starter
from dayshape.demand.lessons import LEARNING_DAYS, Lessons
from dayshape.demand.model import DemandModel
from dayshape.demand.recent import WINDOW_BLOCKS
from dayshape.records.forecasts import Announcements

# Days with readings that can bear on a model: its examples, and what the oldest looks back on.
RELEVANT_DAYS: Final = LEARNING_DAYS + WINDOW_BLOCKS + FILL_DAYS


def train_demand(
    table: DayTable, home: Home, starter: DemandModel, method: Method, announcements: Announcements
) -> DemandModel:
    days = hourly_days(_relevant(table), home.country, announcements)
    until = table.date_of(len(table)).toordinal()
    return learn_home(Lessons(days), until, starter, paper=method == "paper")


def train_starter_demand(tables: Sequence[DayTable]) -> DemandModel:
    return learn_starter([Lessons(hourly_days(_relevant(table))) for table in tables])


def _relevant(table: DayTable) -> DayTable:
    rows = np.flatnonzero(table.known.any(axis=1))[-RELEVANT_DAYS:]
    return table.rows(rows[0], rows[-1] + 1) if len(rows) else table
