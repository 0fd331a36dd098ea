"""Did a change work? Use since a date, against what the weather rules from before it give.

The rules have the forecast's terms, but are fitted to whole days' energy and not to differences
from a recent level, which would soon follow the change and hide it.
"""

from datetime import date
from typing import Final

import msgspec
import numpy as np

from dayshape.analysis.table import DAY, YEAR, load_table, stored_within
from dayshape.arrays import Flags, Floats
from dayshape.config.schema import HomeSettings
from dayshape.errors import UserError
from dayshape.forecast.model import SUN, TEMPERATURE
from dayshape.forecast.rules import VARIABLES, ramps
from dayshape.forecast.series import Series
from dayshape.storage.history import History

LEAST_DAYS: Final = 28
RANGE_SHARE: Final = 0.9
# Days are alike in runs, so the range comes from leaving out whole blocks of them.
BLOCK_DAYS: Final = 35
LEAST_BLOCKS: Final = 4
# The rules may reach past the temperatures that they saw, by this share of their span.
REACH_SHARE: Final = 0.15
MOST_UNCOVERED_SHARE: Final = 0.1
# How much of a building's felt temperature is left from the day before. The best is chosen.
THERMAL_LAGS: Final = (0.0, 0.25, 0.5, 0.65)
# With the only cold weeks left out, a term rests on almost nothing, and could take any value.
RIDGE_DAYS: Final = 0.01


class Comparison(msgspec.Struct, kw_only=True):
    changed_on: date = msgspec.field(name="date")
    change_share: float | None  # None for a net meter whose expected flow is not clearly positive
    low_share: float | None
    high_share: float | None
    change_kwh_per_day: float
    low_kwh_per_day: float
    high_kwh_per_day: float
    actual_kwh_per_day: float
    expected_kwh_per_day: float
    first_date: date
    last_date: date
    days_before: int
    days_after: int
    temperature_before_c: float
    temperature_after_c: float


def days_around(
    history: History, home: HomeSettings, changed: date, since: date | None, until: date
) -> Series:
    first, last = stored_within(history, home.timezone)
    if not first < changed <= last:
        raise UserError(f"--date must lie within the history, {first} to {last}.")
    since = since or changed - YEAR  # one of each season; older days mostly add drift
    if not since < changed < until:
        raise UserError("--date must lie after --since and before --until.")
    table = load_table(history, home.timezone, max(since, first), min(until - DAY, last))
    return table.series(home.country)


def compare(days: Series, changed: date) -> Comparison:
    """Announced absences and extras are left out."""
    kwh, is_after = days.totals_kwh, days.ordinal >= changed.toordinal()
    temperature_c, irradiance_wm2 = days.daily_weather.T[[TEMPERATURE, SUN]]
    usable = np.isfinite(kwh) & ~days.away & (days.extra_kwh == 0)
    _require_days(usable, is_after, changed, "complete readings", "Choose another --date.")
    usable &= np.isfinite(temperature_c)
    remedy = "Add the weather with `dayshape weather fetch` or `dayshape import`."
    _require_days(usable, is_after, changed, "both readings and a temperature", remedy)
    is_lit = np.isfinite(irradiance_wm2)
    others = [np.ones(len(days)), days.holiday | (days.weekday >= 5)]
    # Sunshine counts only where it is known nearly throughout, on both sides.
    if min(is_lit[usable & side].mean() for side in (is_after, ~is_after)) > 0.9:
        usable &= is_lit
        others.append(irradiance_wm2 / 100)
    before, after = usable & ~is_after, usable & is_after
    _require_cover(temperature_c[before], temperature_c[after])

    designs = [
        np.column_stack([*others, _terms(temperature_c, lag, before)]) for lag in THERMAL_LAGS
    ]
    design = min(designs, key=lambda x: np.square(_fitted(x, kwh, before) - kwh)[before].sum())

    def means_kwh(learned: Flags, judged: Flags) -> tuple[float, float]:
        return float(kwh[judged].mean()), float(_fitted(design, kwh, learned)[judged].mean())

    actual, expected = means_kwh(before, after)
    left_out = (
        np.array([means_kwh(rest, after) for rest in _without_each_block(before)]),
        np.array([means_kwh(before, rest) for rest in _without_each_block(after)]),
    )
    margin_kwh = _margin([means[:, 0] - means[:, 1] for means in left_out])
    shares: list[float | None] = [None] * 3
    if expected > margin_kwh and all((means[:, 1] > 0).all() for means in left_out):
        margin = _margin([means[:, 0] / means[:, 1] for means in left_out])
        shares = [round(actual / expected - 1 + way * margin, 4) for way in (0, -1, 1)]
    return Comparison(
        changed_on=changed,
        change_share=shares[0],
        low_share=shares[1],
        high_share=shares[2],
        change_kwh_per_day=round(actual - expected, 3),
        low_kwh_per_day=round(actual - expected - margin_kwh, 3),
        high_kwh_per_day=round(actual - expected + margin_kwh, 3),
        actual_kwh_per_day=round(actual, 3),
        expected_kwh_per_day=round(expected, 3),
        first_date=days.date_of(np.flatnonzero(usable)[0]),
        last_date=days.date_of(np.flatnonzero(usable)[-1]),
        days_before=int(before.sum()),
        days_after=int(after.sum()),
        temperature_before_c=round(float(temperature_c[before].mean()), 1),
        temperature_after_c=round(float(temperature_c[after].mean()), 1),
    )


def _require_days(usable: Flags, is_after: Flags, changed: date, what: str, remedy: str) -> None:
    for side, rows in (("before", ~is_after), ("since", is_after)):
        if (count := (usable & rows).sum()) < LEAST_DAYS:
            raise UserError(
                f"Only {count} days {side} {changed} have {what}, and a comparison needs "
                f"{LEAST_DAYS}. {remedy}"
            )


def _require_cover(before_c: Floats, after_c: Floats) -> None:
    # A day or two at an extreme show little of how the home behaves there.
    low_c, high_c = np.sort(before_c)[[2, -3]]
    reach_c = REACH_SHARE * (high_c - low_c)
    share = ((after_c < low_c - reach_c) | (after_c > high_c + reach_c)).mean()
    if share > MOST_UNCOVERED_SHARE:
        raise UserError(
            f"The weather before that date does not cover the weather since. Days before it "
            f"averaged {low_c:.0f} to {high_c:.0f} °C, and {share:.0%} of those since are well "
            f"outside that ({after_c.min():.0f} to {after_c.max():.0f} °C). Import earlier "
            "history, reach further back with --since, or stop sooner with --until."
        )


def _terms(temperature_c: Floats, lag: float, before: Flags) -> Floats:
    """Spread the forecast's terms over what the days before felt like; fewer, if much alike."""
    weights, known = lag ** np.arange(10), np.isfinite(temperature_c)
    summed_c = np.convolve(np.nan_to_num(temperature_c), weights)
    felt_c = (summed_c / np.convolve(known, weights).clip(min=1e-9))[: len(known)]
    words = VARIABLES["temperature"]
    low_c, high_c = np.quantile(felt_c[before], [0.02, 0.98])
    span_c = max(high_c - low_c, words.narrowest_term)
    count = min(len(words.terms), int(span_c / words.narrowest_term) + 1)
    return ramps(np.linspace(low_c, low_c + span_c, count).tolist(), felt_c)


def _fitted(design: Floats, kwh: Floats, rows: Flags) -> Floats:
    """Return every day's energy as the least-squares fit to some of them gives it."""
    seen, ridge = design[rows], RIDGE_DAYS * np.diag(np.arange(design.shape[1]) > 0)
    return np.asarray(design @ np.linalg.solve(seen.T @ seen + ridge, seen.T @ kwh[rows]))


def _without_each_block(days: Flags) -> list[Flags]:
    rows = np.flatnonzero(days)
    blocks = np.array_split(rows, max(len(rows) // BLOCK_DAYS, LEAST_BLOCKS))
    return [days & ~np.isin(np.arange(len(days)), block) for block in blocks]


def _margin(sides: list[Floats]) -> float:
    """Return half the range, from each side's jackknife, with Welch's degrees of freedom."""
    from scipy.special import stdtrit

    freedom = np.array([len(values) - 1 for values in sides])
    variances = freedom * np.array([values.var() for values in sides]) + 1e-18
    joint = variances.sum() ** 2 / (variances**2 / freedom).sum()
    return float(stdtrit(joint, (1 + RANGE_SHARE) / 2) * np.sqrt(variances.sum()))
