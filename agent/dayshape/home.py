"""dayshape from Python: pandas objects in and out, around the code that the commands run."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, Self, TypeVar, get_args
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pandas as pd

from dayshape.analysis.days import report_days
from dayshape.analysis.forecasts import outlook
from dayshape.analysis.model import Model, encode_model, starter_model
from dayshape.analysis.slots import known_span_s
from dayshape.analysis.table import stored_within
from dayshape.config import schema
from dayshape.config.schema import public_holidays
from dayshape.errors import UserError
from dayshape.forecast.backtest import Protocol
from dayshape.forecast.classes import node_positions
from dayshape.importing.frames import InputError, import_frames, zone_of
from dayshape.patterns.divergence import Curves, variational_divergences
from dayshape.patterns.mixture import Mixtures, fit_mixtures
from dayshape.patterns.model import MAX_PATTERNS, Method
from dayshape.patterns.naming import TrainingDays
from dayshape.records.readings import DAY_S, SLOT_S
from dayshape.records.results import ISSUES, Issue
from dayshape.report.workings import rules
from dayshape.storage.files import write_atomically
from dayshape.storage.history import History, in_memory
from dayshape.training.backtest import backtest_history
from dayshape.training.trainer import table_before, train_model, training_days

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DayLike = date | str
Choice = TypeVar("Choice", bound=str)

# Readings that end longer ago than this are forecast from where they end.
RECENT_S: Final = 2 * DAY_S


class Home:
    """One home's readings, with no config, state folder or broker.

    `power_w` holds mean watts by the start of each step; NaN and missing rows are gaps. Its index
    has the home's time zone. `weather` has any of the columns `temperature_c`, `humidity_pct`,
    `wind_speed_ms` and `irradiance_wm2`. `country`, such as "DE" or "DE-BY", gives the holidays.
    `name` is the `home.name` of the gateway that a saved model is for.

    As with the commands, `days` and `forecast` use the starter model until `train` is called or a
    `method` is named. All else that needs a model trains one when first asked.
    """

    def __init__(
        self,
        power_w: "pd.Series[Any]",
        weather: pd.DataFrame | None = None,
        country: str | None = None,
        *,
        method: Method | None = None,
        name: str = "home",
    ) -> None:
        self._home = _described(name, zone_of(power_w), country)
        self._method = method and _chosen("method", method, get_args(Method))
        # Kept as bytes, since a connection could go to no other thread or process.
        self._image, notes = import_frames(power_w, weather, self._home.timezone)
        self._models: dict[Method, Model] = {}
        self._fits: dict[Method, tuple[TrainingDays, Mixtures]] = {}
        for note in notes:
            warnings.warn(note, stacklevel=2)

    def __repr__(self) -> str:
        with self._history() as history:
            first, last = stored_within(history, self._home.timezone)
        return f"<Home {self._home.name!r}, {first} to {last}, {self._home.timezone}>"

    def train(
        self,
        *,
        method: Method | None = None,
        patterns: int | None = None,
        until: DayLike | None = None,
    ) -> Self:
        """Learn a model as `dayshape train` does, from the days before `until`, and use it."""
        if patterns is not None and not 1 <= patterns <= MAX_PATTERNS:
            raise InputError(f"patterns must be 1 or more, and at most {MAX_PATTERNS}.")
        method = self._method_or_default(method)
        self._models[method] = self._trained(method, patterns, self._day(until))
        self._method = method
        return self

    def save(self, path: str | PathLike[str], *, method: Method | None = None) -> None:
        """Write the home's own model, for `dayshape model install`."""
        write_atomically(Path(path), encode_model(self._own_model(method)))

    def days(
        self,
        since: DayLike | None = None,
        until: DayLike | None = None,
        *,
        method: Method | None = None,
    ) -> pd.DataFrame:
        """Return a row for each day before `until`, with the keys of `dayshape days --json`."""
        window = self._day(since) or date.min, self._day(until) or date.max
        with self._history() as history:
            first, last = stored_within(history, self._home.timezone, *window)
            return self._frame(report_days(history, self._home, self._model(method), first, last))

    def forecast(
        self, at: datetime | str | None = None, *, method: Method | None = None
    ) -> pd.DataFrame:
        """Return today and tomorrow as seen `at` a time, with the keys of `forecast --json`.

        By default that is now, or where the readings end if that was over two days ago. No later
        reading is used, but a model knows all the days that it was trained on.
        """
        now = datetime.now(UTC) if at is None else self._moment(at).astimezone(UTC)
        with self._history() as history:
            span_s = known_span_s(history)
            if at is None and span_s and now.timestamp() - span_s[1] > RECENT_S:
                now = datetime.fromtimestamp(span_s[1] + SLOT_S, UTC)
            return self._frame(outlook(history, self._home, self._model(method), now).days[:2])

    def backtest(
        self,
        since: DayLike | None = None,
        until: DayLike | None = None,
        *,
        method: Method | None = None,
        issued: Issue = "midnight",
        retrain_days: int = 7,
        train_until: DayLike | None = None,
    ) -> pd.DataFrame:
        """Replay the readings with no look-ahead, as `dayshape backtest --json` does."""
        if retrain_days < 1:
            raise InputError("retrain_days must be 1 or more.")
        protocol = Protocol(
            issued=_chosen("issued", issued, ISSUES),
            paper=self._method_or_default(method) == "paper",
            retrain_days=retrain_days,
            since=self._day(since) or date.min,
            until=self._day(until) or date.max,
            train_until=self._day(train_until),
        )
        with self._history() as history:
            return self._frame(backtest_history(history, self._home, starter_model(), protocol)[1])

    def mixtures(self, *, method: Method | None = None) -> pd.DataFrame:
        """Return a row for each Gaussian of each day that is complete enough.

        `weight` is its share of the day's energy. What a day's weights leave of 1 is its flat
        component, which the paper's method does without.
        """
        days, fits = self._fitted(method)
        rows, used = np.nonzero(fits.weights > 0)
        frame = pd.DataFrame(
            {
                "date": days.dates[rows],
                "weight": fits.weights[rows, used],
                "mean_h": fits.means_h[rows, used],
                "sigma_h": fits.sigmas_h[rows, used],
                "energy_kwh": fits.weights[rows, used] * fits.energy_kwh[rows],
            }
        )
        return frame.sort_values(["date", "mean_h"], ignore_index=True)

    def distances(self, *, method: Method | None = None) -> pd.DataFrame:
        """Return the symmetrised generalised Kullback-Leibler divergence between days, in kWh.

        It is exact by default. The paper's is its variational approximation, and can be negative.
        """
        days, fits = self._fitted(method)
        if self._method_or_default(method) == "paper":
            between = variational_divergences(fits, fits)
        else:
            curves = Curves.of(fits.curves_w())
            between = curves.to(curves).clip(min=0)
            between = (between + between.T) / 2
        np.fill_diagonal(between, 0)
        dates = pd.DatetimeIndex(days.dates, name="date")
        return pd.DataFrame(between, dates, dates)

    def patterns(self, *, method: Method | None = None) -> pd.DataFrame:
        """Return a row for each pattern. `mean_w` and `spread_w` are by quarter-hour."""
        keys = ("id", "name", "days", "energy_kwh", "weekdays", "season", "mean_w", "spread_w")
        patterns = self._own_model(method).patterns.patterns
        return pd.DataFrame([{key: getattr(each, key) for key in keys} for each in patterns])

    def map(self, *, method: Method | None = None) -> pd.DataFrame:
        """Return the self-organising map: each node's place, cluster, demand and weather."""
        demand_map = self._own_model(method).forecaster().map
        x, y = node_positions().T
        return pd.DataFrame({"x": x, "y": y, "cluster": demand_map.clusters, **demand_map.planes})

    def rules(self, *, method: Method | None = None) -> pd.DataFrame:
        """Return each fuzzy rule's `text` and `kwh`: a change to a day, or the paper's total."""
        return pd.DataFrame(rules(self._own_model(method).forecaster()))

    def figures(
        self, day: DayLike | None = None, *, method: Method | None = None
    ) -> dict[str, "Figure"]:
        """Draw both papers' figures with Matplotlib, the first of them for `day` or the latest.

        They are `mixture`, `distances`, `dendrogram` and `patterns`, then `map` and `terms`.
        """
        from dayshape.report import figures

        days, fits = self._fitted(method)
        shown = self._day(day) or days.dates[-1].item()
        if not len(rows := np.flatnonzero(days.dates == np.datetime64(shown))):
            raise InputError(f"{day} has too few readings for a mixture.")
        model = self._own_model(method)
        return {
            "mixture": figures.mixture(shown, days.power_w[rows[0]], fits.take(rows)),
            "distances": figures.distances(days.dates, self.distances(method=method).to_numpy()),
            "dendrogram": figures.dendrogram(model.patterns),
            "patterns": figures.patterns(model.patterns),
            "map": figures.planes(model.forecaster().map),
            "terms": figures.terms(model.forecaster()),
        }

    @contextmanager
    def _history(self) -> Iterator[History]:
        """Open the readings. An error loses its remedy, which speaks of commands and options."""
        with in_memory(Path("power_w"), self._image) as history:
            try:
                yield history
            except UserError as error:
                cause = str(error).partition(". ")[0].removeprefix("--").removesuffix(".")
                raise InputError(f"{cause}.") from None

    def _moment(self, given: DayLike) -> datetime:
        """Return a time in the home's zone. One that names no zone is local."""
        try:
            moment, zone = datetime.fromisoformat(str(given)), self._home.timezone
        except ValueError:
            raise InputError(f"{given!r} is no date such as '2026-03-01'.") from None
        return moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)

    def _day(self, day: DayLike | None) -> date | None:
        return None if day is None else self._moment(day).date()

    def _method_or_default(self, method: Method | None) -> Method:
        return _chosen("method", method or self._method or "default", get_args(Method))

    def _model(self, method: Method | None) -> Model:
        return self._own_model(method) if method or self._method else starter_model()

    def _own_model(self, method: Method | None) -> Model:
        if (method := self._method_or_default(method)) not in self._models:
            self._models[method] = self._trained(method, None, None)
        return self._models[method]

    def _trained(self, method: Method, patterns: int | None, until: date | None) -> Model:
        with self._history() as history:
            now = datetime.now(UTC)
            return train_model(history, self._home, starter_model(), now, until, patterns, method)

    def _fitted(self, method: Method | None) -> tuple[TrainingDays, Mixtures]:
        if (method := self._method_or_default(method)) not in self._fits:
            with self._history() as history:
                table = table_before(history, self._home)
            if not table.judged.any():
                raise InputError("No day has hourly or finer readings for most of its hours.")
            days = training_days(table, np.flatnonzero(table.judged))
            self._fits[method] = days, fit_mixtures(days.power_w, days.step_h, method)
        return self._fits[method]

    def _frame(self, records: Iterable[object]) -> pd.DataFrame:
        frame = pd.DataFrame(msgspec.json.decode(msgspec.json.encode(list(records))))
        frame["date"] = pd.to_datetime(frame["date"])
        if "issued_at" in frame:
            issued_at = pd.to_datetime(frame["issued_at"], utc=True)
            frame["issued_at"] = issued_at.dt.tz_convert(self._home.timezone)
        return frame


def _chosen(name: str, value: Choice, choices: tuple[str, ...]) -> Choice:
    if value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return value


def _described(name: str, zone: ZoneInfo, country: str | None) -> schema.HomeSettings:
    try:
        msgspec.convert(name, schema.HomeName)
        public_holidays(country and msgspec.convert(country, schema.Country))
    except (msgspec.ValidationError, UserError) as error:
        raise InputError(
            f"name={name!r}, country={country!r}: give a name without / + or #, and a country "
            "code such as DE, or with its region such as DE-BY."
        ) from error
    return schema.HomeSettings(name=name, timezone=zone, country=country)
