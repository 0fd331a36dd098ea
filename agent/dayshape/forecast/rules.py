"""Takagi-Sugeno rules on the weather, over terms that cover every value.

The recent level already holds recent weather, so a rule that fires adds only the difference
between its own effect and the effect that the same rules give to recent days.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np
import skfuzzy

from dayshape.arrays import Floats
from dayshape.forecast import settings
from dayshape.forecast.features import Situations
from dayshape.forecast.model import UNITS, WEATHER, Variable, WeatherRules


class Vocabulary(NamedTuple):
    terms: tuple[str, ...]
    first_span: tuple[float, float]  # where the terms lie until a map has seen the weather
    narrowest_term: float
    large_change: float  # of a day's mean, by which the slope of its rules is held back


VARIABLES: Final[dict[Variable, Vocabulary]] = {
    "temperature": Vocabulary(("very cold", "cold", "mild", "warm", "hot"), (0, 24), 2, 5),
    "humidity": Vocabulary(("dry", "moderate", "humid"), (55, 95), 5, 15),
    "wind": Vocabulary(("calm", "breezy", "strong"), (1.5, 6.5), 0.5, 3),
    "sunshine": Vocabulary(("weak", "moderate", "strong"), (30, 270), 20, 80),
}


@dataclass(frozen=True)
class Firing:
    """How some rules fired in n forecasts."""

    describe: Callable[[int, int], str]  # takes a forecast and a rule
    strength: Floats  # (n, rules), 0 to 1
    kwh: Floats  # (n, rules)


def memberships(centres: Sequence[float], values: Floats) -> Floats:
    """Return (n, terms), each row adding up to one; or to zero for an unknown value."""
    corners = [centres[0], *centres, centres[-1]]
    # In single precision, an outer centre can round to just outside its own term.
    held = values.astype(np.float64).clip(centres[0], centres[-1])
    return np.stack([skfuzzy.trimf(held, corners[n : n + 3]) for n in range(len(centres))], axis=1)


def _condition(rules: WeatherRules, term: int) -> str:
    where = {0: "{} or less", len(rules.terms) - 1: "{} or more"}.get(term, "about {}")
    centre = f"{rules.centres[term]:g} {UNITS[rules.variable]}"
    return f"If {rules.variable} is {rules.terms[term]} ({where.format(centre)})"


def _outcome(change: float) -> str:
    percent = abs(100 * change)
    if percent < 0.05:
        return "use is the same as"
    return f"use is {percent:.{int(percent < 1)}f}% {'higher' if change > 0 else 'lower'} than"


def rule_texts(rules: WeatherRules) -> list[str]:
    """Return the rules as a model holds them: against their middle term."""
    middle = len(rules.terms) // 2
    return [
        f"{_condition(rules, term)}, "
        + (f"{_outcome(effect)} if {rules.terms[middle]}" if term != middle else "use is as usual")
        for term, effect in enumerate(rules.effects)
    ]


def ramps(centres: Sequence[float], values: Floats) -> Floats:
    """Return how far each value has climbed from one centre to the next, on a new last axis.

    Weighing these by the steps between effects gives the rules' output, less the first effect.
    """
    climbed = np.empty((len(centres) - 1, *values.shape), values.dtype)
    for n, step in enumerate(climbed):
        lowest, highest = -settings.REACH * (n == 0), 1 + settings.REACH * (n == len(climbed) - 1)
        np.clip((values - centres[n]) / (centres[n + 1] - centres[n]), lowest, highest, out=step)
    return np.moveaxis(climbed, 0, -1)


def output(rules: WeatherRules, values: Floats) -> Floats:
    """Return the effect that the rules give each value."""
    effects: Floats = rules.effects[0] + ramps(rules.centres, values) @ np.diff(rules.effects)
    return effects


def recent_ramps(centres: Sequence[float], seen: Situations, column: int) -> Floats:
    """Return the mean of `ramps` over the days behind the level; NaN if they had no weather."""
    values, shares = seen.recent_weather[:, column], seen.recent_shares[:, column]
    means: Floats = np.einsum("ndr,nd->nr", ramps(centres, values), shares)
    return means


def fire(all_rules: Sequence[WeatherRules], seen: Situations) -> Firing:
    """Apply the rules to the weather expected on each day."""
    strengths, changes = [], []
    for rules in all_rules:
        column, steps = WEATHER.index(rules.variable), np.diff(rules.effects)
        values = seen.weather[:, column]
        recent = rules.effects[0] + recent_ramps(rules.centres, seen, column) @ steps
        strength = memberships(rules.centres, values) * np.isfinite(recent)[:, None]
        beyond = output(rules, values) - strength @ rules.effects
        strengths.append(strength)
        changes.append(np.nan_to_num(rules.effects + (beyond - recent)[:, None]))
    strength, change = np.hstack(strengths), np.hstack(changes)
    terms = [(rules, term) for rules in all_rules for term in range(len(rules.terms))]

    def describe(n: int, rule: int) -> str:
        return f"{_condition(*terms[rule])}, {_outcome(change[n, rule])} lately"

    return Firing(describe, strength, strength * change * seen.scale_kwh[:, None])
