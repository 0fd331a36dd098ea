"""A model and what is known in; totals with their reasons, curves and ranges out."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from dayshape.arrays import Flags, Floats
from dayshape.forecast.classes import scaled_edges
from dayshape.forecast.features import Situations
from dayshape.forecast.model import (
    CALENDAR,
    ERROR_SHARES,
    HORIZONS_H,
    LEVEL,
    RANGE_SHARES,
    SHAPE_SIGNALS,
    TOTAL_SIGNALS,
    WEATHER_ERROR_C,
    ForecastModel,
)
from dayshape.forecast.paper import infer
from dayshape.forecast.rules import Firing, fire
from dayshape.forecast.series import HOURS, TINY_KWH


@dataclass
class Prediction:
    """n forecasts while they are adjusted. The terms and the rules add up to the hours."""

    seen: Situations
    by_paper: bool
    least_kwh: Floats  # (n,), that each day can come to
    terms_kwh: dict[str, Floats]
    rules: Firing
    hourly_kwh: Floats  # (n, 24)
    errors_kwh: Floats  # (n, shares): how far the total may be out, at `ERROR_SHARES`
    class_edges_kwh: Floats  # (n, 3)

    @property
    def total_kwh(self) -> Floats:
        total_kwh: Floats = self.hourly_kwh.sum(axis=1)
        return total_kwh

    def adjust(self, term: str, hourly_kwh: Floats) -> None:
        """Change the curves to `hourly_kwh`, and book the difference under `term`."""
        self.terms_kwh[term] = (hourly_kwh - self.hourly_kwh).sum(axis=1)
        self.hourly_kwh = hourly_kwh

    def _quantiles_kwh(self) -> Floats:
        """Return the totals that `ERROR_SHARES` of such days stay under."""
        return np.maximum(self.total_kwh[:, None] + self.errors_kwh, self.least_kwh[:, None])

    def range_kwh(self) -> Floats:
        """Return (n, 2): the 80% range of each total."""
        low, high = self._quantiles_kwh().T[[ERROR_SHARES.index(share) for share in RANGE_SHARES]]
        return np.column_stack([np.minimum(low, self.total_kwh), np.maximum(high, self.total_kwh)])

    def class_probabilities(self, n: int) -> Floats:
        totals = self._quantiles_kwh()[n].round(3) + TINY_KWH * np.array(ERROR_SHARES) - TINY_KWH
        below = np.interp(self.class_edges_kwh[n], totals, ERROR_SHARES, left=0, right=1)
        return np.diff(below, prepend=0, append=1)


def predict(model: ForecastModel, seen: Situations, weather: Floats) -> Prediction:
    """Forecast each day from its situation and its expected mean weather (n, 3)."""
    blend = np.stack([np.interp(seen.ahead_h, HORIZONS_H, one) for one in np.eye(len(HORIZONS_H))])

    def at_horizon(values: Sequence[Sequence[float]]) -> Floats:
        blended: Floats = blend.T @ np.array(values)
        return blended

    terms: dict[str, Floats] = {}
    if model.mamdani:
        rules = infer(model.map, weather)
        lowest, highest = np.where(seen.net, -np.inf, 0), np.full(len(seen), np.inf)
    else:
        rules = fire(model.rules, seen, weather)
        lowest, highest = seen.limits_kwh.T
        weights = at_horizon([[h.total_weights[s] for s in TOTAL_SIGNALS] for h in model.horizons])
        terms[LEVEL] = seen.level_kwh
        for name, kwh in zip(TOTAL_SIGNALS.values(), (weights * seen.signals_kwh).T, strict=True):
            terms[name] = terms.get(name, 0) + kwh
        terms["Public holiday"] = terms[CALENDAR] * seen.holiday
        terms[CALENDAR] = terms[CALENDAR] * ~seen.holiday
    unlimited = rules.kwh.sum(axis=1) + sum(terms.values())
    total_kwh = unlimited.clip(lowest, highest)
    terms["Held to a plausible range"] = total_kwh - unlimited
    weights = at_horizon([[h.shape_weights[s] for s in SHAPE_SIGNALS] for h in model.horizons])
    shape_kwh = seen.profile_kwh + (seen.shapes_kwh @ weights[:, :, None])[:, :, 0]
    errors_kwh = (
        at_horizon([h.errors for h in model.horizons]) * error_width_kwh(seen, total_kwh)[:, None]
    )
    return Prediction(
        seen=seen,
        by_paper=model.mamdani,
        least_kwh=np.where(seen.net, -np.inf, 0),
        terms_kwh=terms,
        rules=rules,
        hourly_kwh=with_total(shape_kwh, total_kwh, give(seen), seen.net),
        errors_kwh=errors_kwh
        if model.mamdani
        else _with_weather_doubt(errors_kwh, model, seen, weather),
        class_edges_kwh=scaled_edges(model, seen.usual_kwh),
    )


def _with_weather_doubt(
    errors_kwh: Floats, model: ForecastModel, seen: Situations, weather: Floats
) -> Floats:
    """Widen errors, which were learned from observed weather, by what a wrong forecast costs."""
    colder, warmer = (
        fire(model.rules[:1], seen, weather + shift_c).kwh.sum(axis=1)
        for shift_c in (-WEATHER_ERROR_C, WEATHER_ERROR_C)
    )
    low, high = (errors_kwh[:, ERROR_SHARES.index(share)] for share in RANGE_SHARES)
    weather_range_kwh = NormalDist().inv_cdf(RANGE_SHARES[1]) * (colder - warmer)
    stretch = np.hypot(1, weather_range_kwh / (high - low + TINY_KWH))
    middle = (low + high)[:, None] / 2
    widened: Floats = middle + (errors_kwh - middle) * stretch[:, None]
    return widened


def give(seen: Situations) -> Floats:
    """Share (n, 24) a change in the total among the hours: busy, changeable ones take most."""
    room = seen.hour_spread_kwh + 0.3 * np.abs(seen.profile_kwh)
    shares: Floats = room / room.sum(axis=1)[:, None]
    return shares


def with_total(shape_kwh: Floats, total_kwh: Floats, shares: Floats, net: Flags) -> Floats:
    """Bend curves (n, 24) to their totals. Only a home that exports may go below zero."""
    curve = shape_kwh + shares * (total_kwh - shape_kwh.sum(axis=1))[:, None]
    positive = curve.clip(min=TINY_KWH / HOURS)
    positive *= (total_kwh / positive.sum(axis=1))[:, None]
    bent: Floats = np.where(net[:, None], curve, positive)
    return bent


def error_width_kwh(seen: Situations, total_kwh: Floats) -> Floats:
    """Return the unit of a forecast's errors: recent spread, more for a day above the level."""
    relative = 1 + (total_kwh - seen.level_kwh) / seen.scale_kwh
    width: Floats = seen.spread_kwh * np.sqrt(relative.clip(0.1, 4))
    return width
