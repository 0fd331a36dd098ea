"""How each home of a fleet is doing: its meter, by a gateway's own rules, and its forecasts."""

from collections.abc import Iterator
from datetime import date, datetime, timedelta
from functools import partial
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from msgspec import Struct
from numpy.lib.stride_tricks import sliding_window_view

from dayshape.analysis.forecasts import SCORED_DAYS, accuracy
from dayshape.analysis.table import load_table
from dayshape.arrays import Flags, Floats
from dayshape.fleet.homes import KEY_FILE, SHARED_CHANNEL, label_of, last_heard, shared_source
from dayshape.fleet.workers import Broken, HomeBatch, Parcel
from dayshape.forecast.issue import hindcast
from dayshape.house.catalogue import MAIN_ROLES, Catalogue
from dayshape.house.derivation import Derivation
from dayshape.metering.slots import mean_watts
from dayshape.records.readings import DAY_S, HOUSE, SlotDay
from dayshape.storage.history import History
from dayshape.storage.sources import day_span_s

# Some meters report only once a day.
SILENT_S: Final = DAY_S + 2 * 3600
# What the first scored forecast looks back on.
LEAD_IN_DAYS: Final = 90
STUCK_DAYS: Final = 3
# An empty house loses its busy hours and keeps its quiet ones. A wrong scale moves them all.
_SCALE_SHARES: Final = (0.1, 0.5, 0.9)
_LATEST_DAYS: Final = 2
_BEFORE_DAYS: Final = 7
_AFTER_DAYS: Final = 3
# The factors by which they must move, on average and each. Chosen on the corpus's training homes.
_FROM_USUAL: Final = (3.5, 2.0)
_SUDDENLY: Final = (5.0, 2.5)
_LASTING_FACTOR: Final = 1.5


class HomeStatus(Struct, kw_only=True):
    id: str = ""
    label: str | None = None
    problems: list[str]  # each begins with its kind and a colon
    last_reading: datetime | None = None
    coverage: float = 0  # of the last four weeks, or of the days since it began
    model: str | None = None
    model_until: date | None = None  # the last day that it learned from; None for the starter
    mae_kwh: float | None = None  # of its model's daily totals, over the same weeks
    baseline_mae_kwh: float | None = None  # of the 7-day mean's
    signed: bool = False


class MeterCheck(NamedTuple):
    last_s: int | None  # where its readings end, believed or not
    problems: list[str]
    is_stored_as_true: bool = False  # a fault that the stored house load still holds


def fleet_status(batch: HomeBatch, now: datetime) -> Iterator[HomeStatus]:
    for folder, status in batch.run(partial(home_status, now=now)):
        if isinstance(status, Broken):
            status = HomeStatus(problems=[f"broken: {status.reason}"])
        status.id, status.label = folder.name, label_of(folder)
        status.signed, heard = (folder / KEY_FILE).exists(), last_heard(folder)
        # What a gateway sets aside arrives as a gap, so only it can tell why.
        status.problems[:0] = [
            f"{kind}: the gateway sets readings aside. Its `health` names the meter and the remedy."
            for kind in heard.faults
            if not any(problem.startswith(f"{kind}:") for problem in status.problems)
        ]
        yield status


def worst_first(status: HomeStatus) -> tuple[object, ...]:
    relative_error = (status.mae_kwh or 0) / (status.baseline_mae_kwh or 1)
    return not status.problems, round(status.coverage, 1), -relative_error, status.id


def home_status(parcel: Parcel, now: datetime) -> HomeStatus:
    zone, model = parcel.home.timezone, parcel.model()
    today = now.astimezone(zone).date()
    with parcel.open_history() as history:
        check = check_meter(history, zone, now)
        first = today - timedelta(days=SCORED_DAYS + LEAD_IN_DAYS)
        table = load_table(history, zone, first, today - timedelta(days=1))
    status = HomeStatus(
        problems=check.problems,
        last_reading=datetime.fromtimestamp(check.last_s, zone) if check.last_s else None,
        model=model.id,
        model_until=None if model.is_starter else model.last_date,
    )
    start = max(int(table.known.any(axis=1).argmax()), LEAD_IN_DAYS)
    status.coverage = round(float(table.known[start:].sum() / table.length[start:].sum()), 3)
    if status.coverage:
        series = table.series(parcel.home.country)
        if not status.problems and (change := scale_change(series.kwh)):
            status.problems.append(
                f"rescaled: it reads {change[0]:.2g} times what it used to, day and night. Check "
                "the meter's `unit` and `scale`, unless the home has changed that much."
            )
        expected = hindcast(model.forecaster(), series, start)
        said_kwh = np.column_stack([expected.hourly_kwh.sum(axis=1), expected.baseline_kwh])
        if scored := accuracy(said_kwh, series.totals_kwh[start:]):
            status.mae_kwh, status.baseline_mae_kwh = scored.mae_kwh, scored.baseline_mae_kwh
    return status


def scale_change(power_kw: Floats) -> tuple[float, int] | None:
    """Return by what factor the latest of (days, 24) differ from the rest, and from which row.

    A gateway sets readings aside only when it is sure. To be worth a look takes less.
    """
    rows = np.flatnonzero(np.isfinite(power_kw).sum(axis=1) >= 18)[-LEAD_IN_DAYS:]
    if len(rows) < 3 * _LATEST_DAYS:
        return None
    sizes_kw = np.sort(np.abs(power_kw[rows]), axis=1)
    places = np.outer(np.isfinite(sizes_kw).sum(axis=1), _SCALE_SHARES).astype(np.intp)
    levels = np.log(np.take_along_axis(sizes_kw, places, axis=1) + 1e-4)
    change = _sudden_change(levels) or _change_from_usual(levels)
    return change and (float(np.exp(np.median(change[0]))), int(rows[change[1]]))


def _change_from_usual(levels: Floats) -> tuple[Floats, int] | None:
    changes = levels - np.median(levels, axis=0)
    if not _all_move(latest := changes[-_LATEST_DAYS:].mean(axis=0), *_FROM_USUAL):
        return None
    is_usual = changes[:-1].mean(axis=1) * np.sign(latest.mean()) < np.log(_FROM_USUAL[0]) / 2
    return latest, int(np.flatnonzero(is_usual).max(initial=-1)) + 1


def _sudden_change(levels: Floats) -> tuple[Floats, int] | None:
    """Compare the days on either side of a step, since a season can hide it from a longer view."""
    if len(levels) < _BEFORE_DAYS + _AFTER_DAYS:
        return None
    windows = sliding_window_view(levels, _BEFORE_DAYS + _AFTER_DAYS, axis=0)[-SCORED_DAYS:]
    before = np.median(windows[..., :_BEFORE_DAYS], axis=2)
    steps = np.median(windows[..., _BEFORE_DAYS:], axis=2) - before
    # The step must have lasted, and not be the way back from a holiday or a fault.
    latest, ways = levels[-_LATEST_DAYS:].mean(), np.sign(steps.mean(axis=1))
    usual = np.median(levels.mean(axis=1))
    left = np.minimum(ways * (latest - before.mean(axis=1)), ways * (latest - usual))
    found = np.flatnonzero(_all_move(steps, *_SUDDENLY) & (left > np.log(_LASTING_FACTOR)))
    if not len(found):
        return None
    return steps[found[0]], len(levels) - len(windows) + int(found[0]) - _AFTER_DAYS + 1


def _all_move(changes: Floats, mean_factor: float, least_factor: float) -> Flags:
    """Say whether logarithms (..., levels) all go one way, by these factors or more."""
    sizes = changes * np.sign(changes.mean(axis=-1, keepdims=True))
    mean, least = np.exp(sizes.mean(axis=-1)), np.exp(sizes.min(axis=-1))
    return np.asarray((mean >= mean_factor) & (least >= least_factor))


def check_meter(history: History, zone: ZoneInfo, now: datetime) -> MeterCheck:
    """Say what is wrong with a home's latest day of readings, and whether they have stopped."""
    catalogue, today = history.catalogue(), int(now.timestamp() // DAY_S)
    derivation = Derivation(catalogue, history.channels)
    channels = [each.channel for each in catalogue.sources if each.role in (*MAIN_ROLES, HOUSE)]
    # An earlier collector stored house load just as it came.
    if is_unchecked := not channels:
        catalogue, channels = Catalogue([shared_source()]), [HOUSE]
        catalogue.take_zone(zone.key)
        derivation = Derivation(catalogue, lambda day: {SHARED_CHANNEL: history.slots(HOUSE, day)})
    ends_s = [
        span_s[1]
        for channel in channels
        if (stored := history.span(channel))
        for day in {min(stored[1], today), min(stored[1], today - 1)}
        if (span_s := day_span_s(day, history.slots(channel, day)))
    ]
    if not ends_s:
        return MeterCheck(None, ["silent: it has sent no readings."])
    last_s = min(max(ends_s), int(now.timestamp()))
    days = range((last_s - 1) // DAY_S - STUCK_DAYS, (last_s - 1) // DAY_S + 1)
    doubts = (doubt for day in days for _, doubt in derivation.doubts(day))
    current = {one.kind: one.text for one in doubts if one.end_s > last_s - DAY_S}
    problems = [f"{kind}: {text}" for kind, text in current.items()]
    # The rules keep a steady value unless the meter has been livelier, which this one may never be.
    houses = (derivation.series(day).get(HOUSE, SlotDay()) for day in days)
    values_w = [{round(w, 1) for w in mean_watts(house) if w is not None} for house in houses]
    if is_steady := not problems and all(values_w) and len(set.union(*values_w)) == 1:
        problems.append(f"stuck: it has read {values_w[0].pop():g} W for days. Check the meter.")
    is_stored_as_true = is_steady or (is_unchecked and bool(problems))
    if now.timestamp() - last_s > SILENT_S:
        since = datetime.fromtimestamp(last_s, zone)
        problems.append(f"silent: it has sent no readings since {since:%Y-%m-%d %H:%M}.")
    return MeterCheck(last_s, problems, is_stored_as_true)
