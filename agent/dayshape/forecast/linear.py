"""The home's own weights and rules, fitted toward the starter's by robust ridge regression.

Each home counts in its own units of spread, so that no home outweighs another by its size and
a stiffness reads as a number of days.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from dayshape.arrays import Floats, Ints
from dayshape.forecast import settings
from dayshape.forecast.features import FEATURES, Lookback, Rows, Situations, error_width_kwh
from dayshape.forecast.model import (
    ERROR_SHARES,
    MAX_ERROR,
    MAX_WEIGHT,
    WEEKDAYS,
    Horizon,
    WeatherRules,
)
from dayshape.forecast.rules import VARIABLES, ramps, recent_ramps
from dayshape.forecast.series import Series, filled


class Stiffness(NamedTuple):
    """How many days it takes to move each kind of weight away from its prior."""

    features: float
    calendar: float
    weather: float
    errors: float


ACROSS_HOMES: Final = Stiffness(features=30, calendar=15, weather=5, errors=0)
WITHIN_A_HOME: Final = Stiffness(features=130, calendar=16, weather=9, errors=40)


@dataclass(frozen=True)
class Examples(Rows):
    """n past days: what was known at one horizon before each, and what then happened."""

    seen: Situations
    ordinal: Ints
    total_kwh: Floats  # of a 24-hour day, without announced extras

    def before(self, ordinal: int, days: int = settings.LEARNING_DAYS) -> Self:
        """Keep the days that a model trained on that day may learn from."""
        return self[slice(*np.searchsorted(self.ordinal, [ordinal - days, ordinal]))]

    @property
    def fading(self) -> Floats:
        return 0.5 ** ((self.ordinal[-1:] - self.ordinal) / settings.HALF_LIFE_DAYS)


class TrainingSet:
    """A series' nearly complete days at home. None depends on a later day, so refits share them."""

    def __init__(self, series: Series) -> None:
        self.series = series
        self.rows = np.flatnonzero(
            (np.isfinite(series.kwh).sum(axis=1) >= settings.MIN_EXAMPLE_HOURS) & ~series.away
        )
        self.hourly_kwh = filled((series.kwh - series.spent_extra_kwh)[self.rows])
        self._examples: dict[int, Examples] = {}

    def at(self, ahead_h: int) -> Examples:
        if ahead_h not in self._examples:
            batches = Lookback.in_batches(self.series, self.rows, ahead_h)
            seen = Situations.join([Situations.of(x, self.series.daily_weather) for x in batches])
            examples = Examples(seen, self.series.ordinal[self.rows], self.hourly_kwh.sum(axis=1))
            self._examples[ahead_h] = examples[(seen.known_days > 0) & (seen.ahead_h == ahead_h)]
        return self._examples[ahead_h]

    def days_before(self, ordinal: int) -> int:
        return int(np.searchsorted(self.series.ordinal[self.rows], ordinal))


def rounded(values: Floats, largest: float = MAX_WEIGHT) -> list[float]:
    numbers: list[float] = (values.clip(-largest, largest).round(4) + 0.0).tolist()
    return numbers


class Fitted(NamedTuple):
    horizon: Horizon
    rules: list[WeatherRules]
    missed_kwh: list[Floats]  # of each home's examples, as if each had been left out


def fit_horizon(
    homes: Sequence[Examples], prior: Horizon, all_rules: list[WeatherRules], stiffness: Stiffness
) -> Fitted:
    """Refit a horizon. The first one also refits the rules, which the others take as given."""
    units_kwh = [np.average(past.seen.spread_kwh, weights=past.fading) for past in homes]

    def pooled(parts: list[Floats]) -> Floats:
        return np.concatenate([part / unit for part, unit in zip(parts, units_kwh, strict=True)])

    inputs = pooled([np.hstack([p.seen.features_kwh, _rule_inputs(all_rules, p)]) for p in homes])
    size = float(np.mean(pooled([past.seen.scale_kwh for past in homes])))
    steps = np.concatenate([np.diff(rules.effects) for rules in all_rules])
    if prior.ahead_h:
        stiffness = stiffness._replace(weather=1e9)
    net = all(past.seen.net[-1] for past in homes)
    fitted, missed = robust_ridge(
        inputs,
        target=pooled([past.total_kwh - past.seen.level_kwh for past in homes]),
        spread=pooled([past.seen.spread_kwh for past in homes]),
        weight=np.concatenate([past.fading for past in homes]),
        prior=np.r_[[prior.weights.get(name, 0) for name in FEATURES], steps],
        stiffness=_penalties(stiffness, size, all_rules, net=net),
    )
    weights, steps = np.split(fitted, [len(FEATURES)])
    by_home = np.split(missed, np.cumsum([len(past) for past in homes])[:-1])
    return Fitted(
        Horizon(ahead_h=prior.ahead_h, weights=dict(zip(FEATURES, rounded(weights), strict=True))),
        all_rules if prior.ahead_h else _with_steps(all_rules, steps),
        [part * unit for part, unit in zip(by_home, units_kwh, strict=True)],
    )


def _rule_inputs(all_rules: Sequence[WeatherRules], past: Examples) -> Floats:
    """Return (n, steps): the kWh that a unit step between two neighbouring effects would add."""
    changes = [
        ramps(rules.centres, past.seen.weather[:, column])
        - recent_ramps(rules.centres, past.seen, column)
        for column, rules in enumerate(all_rules)
    ]
    return np.nan_to_num(np.hstack(changes)) * past.seen.scale_kwh[:, None]


def _penalties(
    stiffness: Stiffness, size: float, all_rules: list[WeatherRules], *, net: bool
) -> Floats:
    """`size` is a usual day in spreads: calendar and weather inputs are that much larger."""
    calendar = np.array([name in (*WEEKDAYS, "holiday") for name in FEATURES])
    by_feature = np.where(calendar, stiffness.calendar * size**2, stiffness.features)
    penalties = np.diag(np.pad(by_feature, (0, sum(len(rules.terms) - 1 for rules in all_rules))))
    start = len(FEATURES)
    for rules in all_rules:
        slopes = size * VARIABLES[rules.variable].large_change / np.diff(rules.centres)
        if net and rules.variable == "sunshine":
            slopes /= settings.NET_SUN_FREEDOM
        place = np.arange(len(slopes))
        alike = np.linalg.inv(settings.SLOPES_ALIKE ** np.abs(place[:, None] - place))
        own = slice(start, start := start + len(slopes))
        penalties[own, own] = stiffness.weather * alike * np.outer(slopes, slopes)
    return penalties


def _with_steps(all_rules: list[WeatherRules], steps: Floats) -> list[WeatherRules]:
    """Turn steps into effects, the middle term of each variable having none."""
    ends = np.cumsum([len(rules.centres) - 1 for rules in all_rules])[:-1]
    effects = (np.r_[0, np.cumsum(part)] for part in np.split(steps, ends))
    return [
        replace(rules, effects=rounded(effect - effect[len(effect) // 2]))
        for rules, effect in zip(all_rules, effects, strict=True)
    ]


def fit_errors(
    homes: Sequence[Examples], missed_kwh: Sequence[Floats], prior: list[float], prior_days: float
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
    weight = 0.5 ** (ages_days[order] / settings.ERROR_HALF_LIFE_DAYS)
    own = np.interp(ERROR_SHARES, (np.cumsum(weight) - weight / 2) / weight.sum(), errors[order])
    share = weight.sum() / (weight.sum() + prior_days)
    return rounded(np.maximum.accumulate(share * own + (1 - share) * np.array(prior)), MAX_ERROR)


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
    for _ in range(settings.ROUNDS):
        missed = target - inputs @ fitted
        # Where the fit explains most of the spread, each row is that much stronger evidence.
        noise = np.minimum(
            (weight @ np.abs(missed) + settings.NOISE_ROWS)
            / (weight @ spread + settings.NOISE_ROWS),
            1,
        )
        trust = weight / noise / np.hypot(missed, settings.SOFTNESS * noise * spread)
        weighted = inputs.T * trust
        gram = weighted @ inputs
        fitted = ridge(gram, weighted @ target, prior, stiffness)
    leverage = ((inputs @ np.linalg.inv(gram + stiffness)) * weighted.T).sum(axis=1)
    return fitted, (target - inputs @ fitted) / (1 - leverage.clip(max=0.9))
