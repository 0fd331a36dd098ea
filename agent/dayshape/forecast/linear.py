"""Fit the weights, the rules' effects and the errors of one horizon, on one home or on many.

Each home counts in its own units of spread, so that no home outweighs another by its size and
a stiffness reads as a number of days.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Final, Self

import numpy as np
from msgspec.structs import replace
from scipy.linalg import block_diag, toeplitz

from dayshape.arrays import Floats, Ints
from dayshape.forecast.features import Situations, situations
from dayshape.forecast.model import (
    ERROR_SHARES,
    MAX_ERROR,
    MAX_WEIGHT,
    SHAPE_SIGNALS,
    TODAY_SIGNALS,
    TOTAL_SIGNALS,
    WEEKDAYS,
    Horizon,
    WeatherRules,
)
from dayshape.forecast.prediction import error_width_kwh, give
from dayshape.forecast.rules import ramps, recent_ramps
from dayshape.forecast.series import HOURS, Series, filled
from dayshape.forecast.today import today_signals

ROUNDS: Final = 5
# Rows of unit spread that are imagined beside the real ones when the noise is estimated.
NOISE_ROWS: Final = 10
# Errors under this many spreads count squared and larger ones absolutely. Purely absolute errors
# would aim at the median day, which is a few percent below the mean.
SOFTNESS: Final = 0.9


def ridge(gram: Floats, moment: Floats, prior: Floats, stiffness: Floats) -> Floats:
    """Solve from X'X (..., k, k) and X'y (..., k), pulled to the prior by `stiffness` (k, k)."""
    pulled = gram + stiffness
    return prior + np.linalg.solve(pulled, moment[..., None] - gram @ prior[..., None])[..., 0]


def robust_ridge(
    inputs: Floats, target: Floats, spread: Floats, weight: Floats, prior: Floats, stiffness: Floats
) -> tuple[Floats, Floats]:
    """Fit (n, k) inputs by reweighted least squares. `spread` (n,) is each row's usual error.

    Return the weights, and each row's error as it would be had that row been left out.
    """
    fitted = prior
    for _ in range(ROUNDS):
        missed = target - inputs @ fitted
        # Where the fit explains most of the spread, each row is that much stronger evidence.
        noise = np.minimum(
            (weight @ np.abs(missed) + NOISE_ROWS) / (weight @ spread + NOISE_ROWS), 1
        )
        trust = weight / noise / np.hypot(missed, SOFTNESS * noise * spread)
        weighted = inputs.T * trust
        gram = weighted @ inputs
        fitted = ridge(gram, weighted @ target, prior, stiffness)
    leverage = ((inputs @ np.linalg.inv(gram + stiffness)) * weighted.T).sum(axis=1)
    return fitted, (target - inputs @ fitted) / (1 - leverage.clip(max=0.9))


LEARNING_DAYS: Final = 730
HALF_LIFE_DAYS: Final = 365
MIN_EXAMPLE_HOURS: Final = 18
# The miss of a single hour counts up to this many of the day's mean hourly spreads.
LARGEST_HOURLY_MISS: Final = 8.0


@dataclass(frozen=True)
class Examples:
    """n days as seen from one horizon. Least-squares sums are kept by day, to be weighed later."""

    seen: Situations
    ordinal: Ints
    weather: Floats  # (n, 3), as observed
    total_kwh: Floats  # of a 24-hour day, without announced extras
    hourly_kwh: Floats  # (n, 24)
    shape_gram: Floats  # (n, signals, signals)
    shape_moment: Floats  # (n, signals)

    def __len__(self) -> int:
        return len(self.ordinal)

    def before(self, ordinal: int, days: int = LEARNING_DAYS) -> Self:
        """Keep the days that a model trained on that day may learn from."""
        kept = slice(*np.searchsorted(self.ordinal, [ordinal - days, ordinal]))
        return type(self)(*(getattr(self, field.name)[kept] for field in fields(self)))

    @property
    def fading(self) -> Floats:
        return 0.5 ** ((self.ordinal[-1:] - self.ordinal) / HALF_LIFE_DAYS)


def ordinary_days(days: Series) -> tuple[Ints, Floats]:
    """Return the rows and hours (n, 24) of nearly complete days not announced as away."""
    rows = np.flatnonzero((np.isfinite(days.kwh).sum(axis=1) >= MIN_EXAMPLE_HOURS) & ~days.away)
    return rows, filled((days.kwh - days.spent_extra_kwh)[rows])


def examples(days: Series, ahead_h: int) -> Examples:
    rows, hourly_kwh = ordinary_days(days)
    seen = situations(days, rows, ahead_h)
    timely = (seen.known_days > 0) & (seen.ahead_h == ahead_h)
    seen, hourly_kwh = seen[timely], hourly_kwh[timely]
    # The total is forecast apart, so the shape is judged with every total made right.
    shares = give(seen)
    inputs = seen.shapes_kwh - shares[:, :, None] * seen.shapes_kwh.sum(axis=1)[:, None]
    missed = _capped(hourly_kwh - seen.profile_kwh, seen)
    missed -= shares * missed.sum(axis=1)[:, None]
    return Examples(
        seen=seen,
        ordinal=days.ordinal[seen.row],
        weather=days.daily_weather[seen.row],
        total_kwh=hourly_kwh.sum(axis=1),
        hourly_kwh=hourly_kwh,
        shape_gram=inputs.mT @ inputs,
        shape_moment=(missed[:, None] @ inputs)[:, 0],
    )


class TrainingSet:
    """A home's days and their examples. None depends on a later day, so a backtest shares them."""

    def __init__(self, days: Series) -> None:
        self.days, self.ordinary, self.daily_weather = days, ordinary_days(days), days.daily_weather
        self._examples: dict[int, Examples] = {}

    def at(self, ahead_h: int) -> Examples:
        if ahead_h not in self._examples:
            self._examples[ahead_h] = examples(self.days, ahead_h)
        return self._examples[ahead_h]

    def days_before(self, ordinal: int) -> int:
        """Count the ordinary days before this one."""
        return int(np.searchsorted(self.days.ordinal[self.ordinary[0]], ordinal))


def today_sums(past: Examples, forecast_kwh: Floats) -> tuple[Floats, Floats]:
    """Return X'X and X'y for the gain on each hour ahead, in units of the home's hourly spread."""
    spread_kwh = past.seen.hour_spread_kwh
    missed = past.hourly_kwh - forecast_kwh
    target = _capped(missed, past.seen)
    count = len(TODAY_SIGNALS)
    gram, moment = np.zeros((HOURS, count, count)), np.zeros((HOURS, count))
    for hour in range(2, HOURS, 2):
        inputs = today_signals(missed[:, :hour], spread_kwh).swapaxes(0, 1)
        gram[: HOURS - hour] += inputs.mT @ inputs
        moment[: HOURS - hour] += (target.T[hour:, None] @ inputs)[:, 0]
    return gram / spread_kwh.mean() ** 2, moment / spread_kwh.mean() ** 2


def _capped(missed_kwh: Floats, seen: Situations) -> Floats:
    limit = LARGEST_HOURLY_MISS * seen.hour_spread_kwh.mean(axis=1)[:, None]
    return missed_kwh.clip(-limit, limit)


# The change of each variable that counts as large when the slope of its rules is held back.
LARGE_CHANGE: Final = {"temperature": 5.0, "humidity": 15.0, "wind": 3.0}
# The correlation of neighbouring slopes: a home that heats at 5 °C probably does at -5 °C too.
SLOPES_ALIKE: Final = 0.6
ERROR_HALF_LIFE_DAYS: Final = 180


@dataclass(frozen=True)
class Stiffness:
    """How much evidence it takes to move each kind of weight away from its prior."""

    signals: float
    calendar: float
    weather: float
    shape: float
    errors_days: float


ACROSS_HOMES: Final = Stiffness(signals=30, calendar=15, weather=5, shape=500, errors_days=0)
WITHIN_A_HOME: Final = Stiffness(signals=130, calendar=16, weather=9, shape=700, errors_days=40)


def rounded(values: Floats, largest: float = MAX_WEIGHT) -> list[float]:
    numbers: list[float] = (values.clip(-largest, largest).round(4) + 0.0).tolist()
    return numbers


def weather_inputs(all_rules: Sequence[WeatherRules], past: Examples) -> Floats:
    """Return (n, steps): the kWh that a unit step between two neighbouring effects would add."""
    changes = [
        ramps(rules.centres, past.weather[:, column])
        - recent_ramps(rules.centres, past.seen, column)
        for column, rules in enumerate(all_rules)
    ]
    return np.nan_to_num(np.hstack(changes)) * past.seen.scale_kwh[:, None]


def fit_horizon(
    homes: Sequence[Examples], prior: Horizon, all_rules: list[WeatherRules], stiffness: Stiffness
) -> tuple[Horizon, list[WeatherRules]]:
    """Refit a horizon. The first one also refits the rules, which the others take as given."""
    homes = [past for past in homes if len(past)]
    if not homes:
        return prior, all_rules
    units_kwh = [np.average(past.seen.spread_kwh, weights=past.fading) for past in homes]

    def pooled(parts: list[Floats]) -> Floats:
        return np.concatenate([part / unit for part, unit in zip(parts, units_kwh, strict=True)])

    inputs = pooled([np.hstack([p.seen.signals_kwh, weather_inputs(all_rules, p)]) for p in homes])
    target = pooled([past.total_kwh - past.seen.level_kwh for past in homes])
    size = float(np.mean(pooled([past.seen.scale_kwh for past in homes])))
    steps = np.concatenate([np.diff(rules.effects) for rules in all_rules])
    fitted, missed = robust_ridge(
        inputs,
        target,
        spread=pooled([past.seen.spread_kwh for past in homes]),
        weight=np.concatenate([past.fading for past in homes]),
        prior=np.r_[[prior.total_weights[name] for name in TOTAL_SIGNALS], steps],
        stiffness=_penalties(stiffness, size, all_rules, learn_rules=prior.ahead_h == 0),
    )
    weights, steps = np.split(fitted, [len(TOTAL_SIGNALS)])
    by_home = np.split(missed, np.cumsum([len(past) for past in homes])[:-1])
    missed_kwh = [part * unit for part, unit in zip(by_home, units_kwh, strict=True)]
    horizon = Horizon(
        ahead_h=prior.ahead_h,
        total_weights=dict(zip(TOTAL_SIGNALS, rounded(weights), strict=True)),
        shape_weights=_fit_shape(homes, prior, stiffness),
        errors=fit_errors(homes, missed_kwh, prior, stiffness.errors_days),
    )
    return horizon, _with_steps(all_rules, steps) if prior.ahead_h == 0 else all_rules


def _penalties(
    stiffness: Stiffness, size: float, all_rules: list[WeatherRules], *, learn_rules: bool
) -> Floats:
    """`size` is a usual day in spreads: calendar and weather inputs are that much larger."""
    calendar = np.isin(list(TOTAL_SIGNALS), [*WEEKDAYS, "holiday"])
    signals = np.where(calendar, stiffness.calendar * size**2, stiffness.signals)
    blocks = [np.diag(signals)]
    for rules in all_rules:
        slopes = size * LARGE_CHANGE[rules.variable] / np.diff(rules.centres)
        alike = np.linalg.inv(toeplitz(SLOPES_ALIKE ** np.arange(len(slopes))))
        blocks.append(
            (stiffness.weather if learn_rules else 1e9) * alike * np.outer(slopes, slopes)
        )
    return block_diag(*blocks)


def _with_steps(all_rules: list[WeatherRules], steps: Floats) -> list[WeatherRules]:
    """Turn steps into effects, the middle term of each variable having none."""
    ends = np.cumsum([len(rules.centres) - 1 for rules in all_rules])[:-1]
    effects = (np.r_[0, np.cumsum(part)] for part in np.split(steps, ends))
    return [
        replace(rules, effects=rounded(effect - effect[len(effect) // 2]))
        for rules, effect in zip(all_rules, effects, strict=True)
    ]


def _fit_shape(homes: Sequence[Examples], prior: Horizon, stiffness: Stiffness) -> dict[str, float]:
    count = len(SHAPE_SIGNALS)
    gram, moment = np.zeros((count, count)), np.zeros(count)
    for past in homes:
        weight = past.fading / np.mean(past.seen.hour_spread_kwh**2)
        gram += np.tensordot(weight, past.shape_gram, 1)
        moment += weight @ past.shape_moment
    start = np.array([prior.shape_weights[name] for name in SHAPE_SIGNALS])
    return dict(
        zip(
            SHAPE_SIGNALS,
            rounded(ridge(gram, moment, start, stiffness.shape * np.eye(count))),
            strict=True,
        )
    )


def fit_errors(
    homes: Sequence[Examples], missed_kwh: Sequence[Floats], prior: Horizon, prior_days: float
) -> list[float]:
    """Return quantiles of actual minus forecast in widths, the prior's counting for some days."""
    errors = np.concatenate(
        [
            missed / error_width_kwh(past.seen, past.total_kwh - missed)
            for past, missed in zip(homes, missed_kwh, strict=True)
        ]
    )
    ages_days = np.concatenate([past.ordinal[-1] - past.ordinal for past in homes])
    order = np.argsort(errors, kind="stable")
    weight = 0.5 ** (ages_days[order] / ERROR_HALF_LIFE_DAYS)
    own = np.interp(ERROR_SHARES, (np.cumsum(weight) - weight / 2) / weight.sum(), errors[order])
    share = weight.sum() / (weight.sum() + prior_days)
    blended = share * own + (1 - share) * np.array(prior.errors)
    return rounded(np.maximum.accumulate(blended), MAX_ERROR)
