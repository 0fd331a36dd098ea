"""dayshape from Python: pandas objects in and out, around the code that the commands run."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, Self, TypeVar, get_args
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pandas as pd

from dayshape.analysis.days import report_days
from dayshape.analysis.forecasts import outlook
from dayshape.analysis.model import Method, Model, encode_model, starter_model
from dayshape.analysis.slots import known_span_s
from dayshape.analysis.table import stored_dates
from dayshape.arrays import Floats
from dayshape.config import schema
from dayshape.config.countries import public_holidays
from dayshape.config.sources import DEFAULT_MAX_POWER_W, Quantity
from dayshape.errors import UserError
from dayshape.forecast.backtest import Protocol
from dayshape.forecast.classes import node_positions
from dayshape.house.catalogue import StoredSource
from dayshape.importing.changes import Import, store
from dayshape.importing.energy import series_days
from dayshape.importing.files import MAX_REJECTED_SHARE
from dayshape.importing.series import RawSeries, RowTally
from dayshape.importing.weather import weather_hours
from dayshape.patterns.divergence import Curves, variational_divergences
from dayshape.patterns.mixture import Mixtures, fit_mixtures
from dayshape.records.forecasts import ISSUES, Issue
from dayshape.records.readings import DAY_S, SLOT_S
from dayshape.report.workings import rules
from dayshape.storage.files import write_atomically
from dayshape.storage.history import History, in_memory
from dayshape.training.backtest import backtest_home
from dayshape.training.trainer import table_before, train_model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Day = date | str
Choice = TypeVar("Choice", bound=str)

WEATHER_COLUMNS: Final[dict[str, Quantity]] = {
    "temperature_c": "temperature",
    "humidity_pct": "humidity",
    "wind_speed_ms": "wind",
    "irradiance_wm2": "irradiance",
}
# A router alone draws about this much.
_LEAST_MEAN_W: Final = 10.0
_HOTTEST_C: Final = 55.0
_RECENT_S: Final = 2 * DAY_S


class InputError(UserError, ValueError):
    """What was given to `Home` cannot be used. The text says why, and what to do."""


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
        if not isinstance(power_w, pd.Series):
            raise InputError("power_w must be a pandas Series: of a DataFrame, give one column.")
        self._home = _described(name, _zone_of(power_w), country)
        self._method = method and _chosen("method", method, get_args(Method))
        # Kept as bytes, since a connection could go to no other thread or process.
        self._database, notes = _stored(power_w, weather, self._home.timezone)
        self._models: dict[Method, Model] = {}
        self._fits: dict[Method, tuple[pd.DatetimeIndex, Floats, Mixtures]] = {}
        for note in notes:
            warnings.warn(note, stacklevel=2)

    def __repr__(self) -> str:
        first, last = self._dates()
        return f"<Home {self._home.name!r}, {first} to {last}, {self._home.timezone}>"

    def train(
        self, *, method: Method | None = None, patterns: int | None = None, until: Day | None = None
    ) -> Self:
        """Learn a model as `dayshape train` does, from the days before `until`, and use it."""
        if patterns is not None and patterns < 1:
            raise InputError("patterns must be 1 or more.")
        method = self._method_or_default(method)
        self._models[method] = self._trained(method, patterns, self._day(until))
        self._method = method
        return self

    def save(self, path: str | PathLike[str], *, method: Method | None = None) -> None:
        """Write the home's own model, for `dayshape model install`."""
        write_atomically(Path(path), encode_model(self._own_model(method)))

    def days(
        self, since: Day | None = None, until: Day | None = None, *, method: Method | None = None
    ) -> pd.DataFrame:
        """Return a row for each day before `until`, with the keys of `dayshape days --json`."""
        first, last = self._dates()
        start = max(first, self._day(since) or first)
        end = min(last, max(self._day(until) or date.max, first) - timedelta(days=1))
        if start > end:
            raise InputError(f"No day is within since and until: they run from {first} to {last}.")
        with self._history() as history:
            return self._frame(report_days(history, self._home, self._model(method), start, end))

    def forecast(
        self, at: datetime | str | None = None, *, method: Method | None = None
    ) -> pd.DataFrame:
        """Return today and tomorrow as seen `at` a time, with the keys of `forecast --json`.

        By default that is now, or where the readings end if that was over two days ago. No later
        reading is used, but a model knows all the days that it was trained on.
        """
        now, zone = datetime.now(UTC), self._home.timezone
        if at is not None:
            moment = pd.Timestamp(at)
            now = (moment if moment.tzinfo else moment.tz_localize(zone)).to_pydatetime()
        with self._history() as history:
            span_s = known_span_s(history)
            if at is None and span_s and now.timestamp() - span_s[1] > _RECENT_S:
                now = datetime.fromtimestamp(span_s[1] + SLOT_S, zone)
            return self._frame(outlook(history, self._home, self._model(method), now).days[:2])

    def backtest(
        self,
        since: Day | None = None,
        until: Day | None = None,
        *,
        method: Method | None = None,
        issued: Issue = "midnight",
        retrain_days: int = 7,
        train_until: Day | None = None,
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
            table = table_before(history, self._home, date.max)
            _, forecasts = backtest_home(table, self._home, starter_model(), protocol)
        if not forecasts:
            first, last = self._dates()
            raise InputError(f"No day to forecast is in that span of {first} to {last}.")
        return self._frame(forecasts)

    def mixtures(self, *, method: Method | None = None) -> pd.DataFrame:
        """Return a row for each Gaussian of each day that is complete enough.

        `weight` is its share of the day's energy. What a day's weights leave of 1 is its flat base
        load, which the paper's method does without.
        """
        dates, _, fits = self._fitted(method)
        rows, used = np.nonzero(fits.weights > 0)
        frame = pd.DataFrame(
            {
                "date": dates[rows],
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
        dates, _, fits = self._fitted(method)
        if self._method_or_default(method) == "paper":
            between = variational_divergences(fits, fits)
        else:
            curves = Curves.of(fits.curves_w())
            between = curves.to(curves).clip(min=0)
            between = (between + between.T) / 2
        np.fill_diagonal(between, 0)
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
        self, day: Day | None = None, *, method: Method | None = None
    ) -> dict[str, "Figure"]:
        """Draw both papers' figures with Matplotlib, the first of them for `day` or the latest.

        They are `mixture`, `distances`, `dendrogram` and `patterns`, then `map` and `terms`.
        """
        import dayshape.figures as figures

        dates, power_w, fits = self._fitted(method)
        row = -1 if day is None else int(dates.get_indexer(pd.DatetimeIndex([self._day(day)]))[0])
        if day is not None and row < 0:
            raise InputError(f"{day} has too few readings for a mixture.")
        model, distances = self._own_model(method), self.distances(method=method).to_numpy()
        return {
            "mixture": figures.mixture(dates[row].date(), power_w[row], fits.take(np.array([row]))),
            "distances": figures.distances(dates.to_numpy(), distances),
            "dendrogram": figures.dendrogram(model.patterns),
            "patterns": figures.patterns(model.patterns),
            "map": figures.planes(model.forecaster().map),
            "terms": figures.terms(model.forecaster()),
        }

    @contextmanager
    def _history(self) -> Iterator[History]:
        """Open the readings. An error loses its remedy, which speaks of commands and options."""
        with in_memory(Path("power_w"), self._database) as history:
            try:
                yield history
            except InputError:
                raise
            except UserError as error:
                cause = str(error).partition(". ")[0].removeprefix("--").removesuffix(".")
                raise InputError(f"{cause}.") from None

    def _day(self, day: Day | None) -> date | None:
        if isinstance(day, datetime):
            return (day.astimezone(self._home.timezone) if day.tzinfo else day).date()
        try:
            return None if day is None else datetime.fromisoformat(str(day)).date()
        except ValueError:
            raise InputError(f"{day!r} is no date such as '2026-03-01'.") from None

    def _dates(self) -> tuple[date, date]:
        with self._history() as history:
            dates = stored_dates(history, self._home.timezone)
        assert dates is not None  # `_stored` refuses a home without readings
        return dates

    def _method_or_default(self, method: Method | None) -> Method:
        return _chosen("method", method or self._method or "default", get_args(Method))

    def _model(self, method: Method | None) -> Model:
        return self._own_model(method) if method or self._method else starter_model()

    def _own_model(self, method: Method | None) -> Model:
        if (method := self._method_or_default(method)) not in self._models:
            self._models[method] = self._trained(method, None, None)
        return self._models[method]

    def _trained(self, method: Method, patterns: int | None, until: date | None) -> Model:
        home, starter, now = self._home, starter_model(), datetime.now(UTC)
        with self._history() as history:
            return train_model(
                history, home, starter, now, until=until, pattern_count=patterns, method=method
            )

    def _fitted(self, method: Method | None) -> tuple[pd.DatetimeIndex, Floats, Mixtures]:
        if (method := self._method_or_default(method)) not in self._fits:
            with self._history() as history:
                table = table_before(history, self._home, date.max)
            if not len(rows := np.flatnonzero(table.judged)):
                raise InputError("No day has hourly or finer readings for most of its hours.")
            dates = pd.DatetimeIndex(np.datetime64(table.first_date) + rows, name="date")
            power_w = table.imports_w[rows]
            fits = fit_mixtures(power_w, table.step_h[rows], method)
            self._fits[method] = dates, power_w, fits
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


def _described(name: str, zone: ZoneInfo, country: str | None) -> schema.Home:
    try:
        msgspec.convert(name, schema.HomeName)
        public_holidays(country and msgspec.convert(country, schema.Country))
    except (msgspec.ValidationError, UserError) as error:
        raise InputError(
            f"name={name!r}, country={country!r}: give a name without / + or #, and a country "
            "code such as DE, or with its region such as DE-BY."
        ) from error
    return schema.Home(name=name, timezone=zone, country=country)


def _times(name: str, index: "pd.Index[Any]") -> pd.DatetimeIndex:
    if not isinstance(index, pd.DatetimeIndex):
        raise InputError(
            f"{name} needs a DatetimeIndex. Make one with pd.to_datetime(times, utc=True), and "
            "then .tz_convert('Europe/Berlin'), with the home's zone."
        )
    if index.tz is None:
        raise InputError(
            f"{name} has naive times, with no time zone. If they are local, use .tz_localize("
            "'Europe/Berlin'), with the home's zone; if UTC, .tz_localize('UTC').tz_convert(...)."
        )
    if index.hasnans:
        raise InputError(f"{name} has rows without a time (NaT). Drop them.")
    if index.has_duplicates:
        raise InputError(
            f"{name} has duplicate times, the first at {index[index.duplicated()][0]}. Keep one "
            "row for each, or add them up if they are different meters'."
        )
    if len(index) and not 1971 <= index.min().year <= index.max().year <= 2199:
        raise InputError(
            f"{name} runs from {index.min()} to {index.max()}. Check the unit of its times."
        )
    return index


def _zone_of(power_w: "pd.Series[Any]") -> ZoneInfo:
    zone = _times("power_w", power_w.index).tz
    try:
        return ZoneInfo(str(zone))
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"power_w has the time zone {zone}, which does not tell when clocks change. Use "
            ".tz_convert('Europe/Berlin'), with the home's zone."
        ) from None


def _series(name: str, quantity: Quantity, column: "pd.Series[Any]") -> RawSeries:
    time_s = _times(name, column.index).as_unit("ms").to_numpy("M8[ms]").astype(np.int64) / 1000
    try:
        values = column.to_numpy(np.float64, na_value=np.nan)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must hold numbers: {error}.") from None
    order = time_s.argsort()
    values = np.where(np.isfinite(values), values, np.nan)
    return RawSeries(name, quantity, 1, time_s[order], values[order], stamps="start")


def _weather_series(weather: pd.DataFrame | None, account: RowTally) -> list[RawSeries]:
    if weather is None:
        return []
    wanted = ", ".join(WEATHER_COLUMNS)
    if not isinstance(weather, pd.DataFrame) or not WEATHER_COLUMNS.keys() & set(weather.columns):
        raise InputError(f"weather must be a DataFrame with some of the columns {wanted}.")
    if weather.columns.has_duplicates:
        raise InputError("weather has duplicate columns. Keep one of each.")
    if others := [str(name) for name in weather.columns if name not in WEATHER_COLUMNS]:
        account.note(f"Of weather, only {wanted} are read, and not {', '.join(others)}.")
    found = [
        _series(f"weather[{name!r}]", quantity, weather[name])
        for name, quantity in WEATHER_COLUMNS.items()
        if name in weather and weather[name].notna().any()
    ]
    for series in found:
        if series.quantity == "temperature" and np.nanquantile(series.values, 0.9) > _HOTTEST_C:
            raise InputError(f"{series.name} is too high for °C. Convert it from °F or kelvin.")
    return found


def _stored(
    power_w: "pd.Series[Any]", weather: pd.DataFrame | None, zone: ZoneInfo
) -> tuple[bytes, list[str]]:
    """Import the readings into a history in memory, and say what was left out."""
    power, account = _series("power_w", "power", power_w), RowTally()
    if len(watts := power.values[np.isfinite(power.values)]) < 2:
        raise InputError("power_w holds fewer than two readings.")
    if (mean_w := float(np.abs(watts).mean())) < _LEAST_MEAN_W:
        raise InputError(
            f"power_w averages {mean_w:.2g}, too little for a home in watts. If it is in kW, "
            "multiply it by 1000; if in kWh, also divide it by the hours in a step."
        )
    changes_w = np.diff(watts)
    if (changes_w > 0).sum() > 24 + 100 * (changes_w < 0).sum():
        raise InputError("power_w keeps rising, as an energy counter does. Give mean watts.")
    days = series_days(power, "interval", DEFAULT_MAX_POWER_W, zone, account)
    hours = weather_hours(columns := _weather_series(weather, account), zone, account)
    for left_out in account.rejections:
        text = f"{left_out.count:,} values are {left_out.reason} ({left_out.example.split(';')[0]})"
        rows = next((len(c.values) for c in columns if c.quantity in left_out.reason), len(watts))
        if left_out.count > MAX_REJECTED_SHARE * rows:
            raise InputError(f"{text}. Check the units: watts, °C, %, m/s and W/m².")
        account.note(f"{text}, and are left out.")
    source = StoredSource(
        id=0, kind="import", name="power_w", role="grid", channel="", zone=zone.key
    )
    with in_memory(Path()) as history:
        notes = store(history, [Import(source, days, hours)], zone.key).notes
        if not history.span():
            raise InputError(" ".join(["None of power_w can be true.", *notes[:1]]))
        history.db.commit()
        return history.image(), account.notes + notes
