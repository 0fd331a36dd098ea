"""Fit the weights, the rules' effects and the errors of one horizon, on one home or on many.

Each home counts in its own units of spread, so that no home outweighs another by its size and
a stiffness reads as a number of days.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np
from msgspec.structs import replace
from scipy.linalg import block_diag, toeplitz

from dayshape.demand.days import Floats
from dayshape.demand.lessons import Examples
from dayshape.demand.model import (
    ERROR_SHARES,
    MAX_ERROR,
    MAX_WEIGHT,
    SHAPE_SIGNALS,
    TOTAL_SIGNALS,
    WEEKDAYS,
    Horizon,
    WeatherRules,
)
from dayshape.demand.predict import error_width_kwh
from dayshape.demand.regression import ridge, robust_ridge
from dayshape.demand.rules import ramps, recent_ramps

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
