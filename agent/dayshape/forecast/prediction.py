"""A model and what is known in; totals with their reasons, curves and ranges out.

Once a day has begun, the rest of it is corrected by how the hours so far differed.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Final, NamedTuple

import numpy as np

from dayshape.arrays import Flags, Floats
from dayshape.forecast import network, settings
from dayshape.forecast.classes import scaled_edges
from dayshape.forecast.features import CALENDAR, FEATURES, LEVEL, error_width_kwh
from dayshape.forecast.hours import Hours
from dayshape.forecast.linear import ridge, rounded
from dayshape.forecast.model import (
    ERROR_SHARES,
    RANGE_SHARES,
    SUN,
    TEMPERATURE,
    WEATHER,
    WEEKDAYS,
    ForecastModel,
)
from dayshape.forecast.paper import infer
from dayshape.forecast.rules import Firing, fire, output
from dayshape.forecast.series import DAYLIGHT, HOURS, TINY_KWH, Series

NETWORK: Final = "Correction learned from other homes"
_RANGE: Final = [ERROR_SHARES.index(share) for share in RANGE_SHARES]
_NORMAL_RANGE: Final = [NormalDist().inv_cdf(share) for share in RANGE_SHARES]
_NOT_A_WEEKDAY: Final = [n for n, name in enumerate(FEATURES) if name not in (*WEEKDAYS, "holiday")]


@dataclass
class Prediction:
    """n forecasts while they are adjusted. The terms and the rules add up to the hours."""

    seen: Hours
    by_paper: bool
    terms_kwh: dict[str, Floats]
    rules: Firing
    hourly_kwh: Floats  # (n, 24), by wall-clock hour
    hour_errors_kwh: Floats  # (n, 24, shares): how far each hour may be out, at `HOURLY_SHARES`
    errors_kwh: Floats  # (n, shares): the same for the total, at `ERROR_SHARES`
    least_kwh: Floats  # (n, 24), that each hour can come to
    class_edges_kwh: Floats  # (n, 3)

    @property
    def total_kwh(self) -> Floats:
        total_kwh: Floats = self.hourly_kwh.sum(axis=1)
        return total_kwh

    def adjust(self, term: str, hourly_kwh: Floats) -> None:
        """Change the curves to `hourly_kwh`, and book the difference under `term`."""
        self.terms_kwh[term] = (hourly_kwh - self.hourly_kwh).sum(axis=1)
        self.hourly_kwh = hourly_kwh

    def hourly_quantiles_kwh(self) -> Floats:
        quantiles: Floats = self.hourly_kwh[..., None] + self.hour_errors_kwh
        return quantiles.clip(min=self.least_kwh[..., None])

    def quantiles_kwh(self) -> Floats:
        """Return the totals that `ERROR_SHARES` of such days stay under."""
        quantiles: Floats = self.total_kwh[:, None] + self.errors_kwh
        return quantiles.clip(min=self.least_kwh.sum(axis=1)[:, None])

    def range_kwh(self) -> Floats:
        """Return (n, 2): the 80% range of each total."""
        low, high = self.quantiles_kwh().T[_RANGE]
        return np.column_stack([np.minimum(low, self.total_kwh), np.maximum(high, self.total_kwh)])

    def class_probabilities(self) -> Floats:
        totals = self.quantiles_kwh().round(3) + TINY_KWH * np.array(ERROR_SHARES) - TINY_KWH
        below = [
            np.interp(edges, quantiles, ERROR_SHARES, left=0, right=1)
            for edges, quantiles in zip(self.class_edges_kwh, totals, strict=True)
        ]
        return np.diff(np.reshape(below, (-1, 3)), prepend=0, append=1)


class OwnForecast(NamedTuple):
    """What the recent level and the home's weights and rules give, put as the network takes it."""

    terms_kwh: dict[str, Floats]
    rules: Firing
    total_kwh: Floats  # (n,)
    unit_kwh: Floats  # (n,), about the total's usual error
    hour_unit_kwh: Floats  # (n, 24)
    inputs: network.Inputs


def predict(model: ForecastModel, seen: Hours) -> Prediction:
    """Forecast 24-hour days on which nothing was announced."""
    day, own = seen.day, own_forecast(model, seen)
    answer = network.run(model.across_homes, own.inputs)
    terms, rules = own.terms_kwh | {NETWORK: answer.total * own.unit_kwh}, own.rules
    (lowest, highest), errors_kwh = day.limits_kwh.T, answer.total_quantiles * own.unit_kwh[:, None]
    # No range is narrower than the error of the weather forecast alone would make it.
    narrowest_kwh = np.ptp(_NORMAL_RANGE) * settings.RESPONSE_DOUBT * seen.weather_doubt_kwh
    width_kwh = np.ptp(errors_kwh[:, _RANGE], axis=1) + TINY_KWH
    errors_kwh *= np.maximum(narrowest_kwh / width_kwh, 1)[:, None]
    if model.mamdani:
        terms, rules = {}, infer(model.map, day.weather)
        lowest, highest = np.where(day.net, -np.inf, 0), np.inf
        errors_kwh = np.outer(error_width_kwh(day, rules.kwh.sum(axis=1)), model.errors)
    unlimited = rules.kwh.sum(axis=1) + sum(terms.values())
    total_kwh = unlimited.clip(lowest, highest)
    terms["Held to a plausible range"] = total_kwh - unlimited
    # The network learned its ranges from whole houses, which are never either on or off.
    (low, high), span_kwh = _RANGE, day.span_kwh - total_kwh[:, None]
    errors_kwh[:, : low + 1] = np.fmin(errors_kwh[:, : low + 1], span_kwh[:, :1])
    errors_kwh[:, high:] = np.fmax(errors_kwh[:, high:], span_kwh[:, 1:])
    shape_kwh = seen.profile_kwh + answer.hours * own.hour_unit_kwh
    return Prediction(
        seen=seen,
        by_paper=model.mamdani,
        terms_kwh=terms,
        rules=rules,
        hourly_kwh=_with_total(shape_kwh, total_kwh, own.hour_unit_kwh, day.net),
        hour_errors_kwh=answer.hour_quantiles * own.hour_unit_kwh[..., None],
        errors_kwh=errors_kwh,
        least_kwh=np.where(day.net, -np.inf, 0)[:, None] * np.ones(HOURS),
        class_edges_kwh=scaled_edges(model, day.usual_kwh),
    )


def own_forecast(model: ForecastModel, seen: Hours) -> OwnForecast:
    day, rules = seen.day, fire(model.rules, seen.day)
    horizons_h = [horizon.ahead_h for horizon in model.horizons]
    blend = np.stack([np.interp(day.ahead_h, horizons_h, one) for one in np.eye(len(horizons_h))])
    weights = blend.T @ [
        [each.weights.get(name, 0) for name in FEATURES] for each in model.horizons
    ]
    terms = {LEVEL: day.level_kwh}
    for feature, kwh in zip(FEATURES.values(), (weights * day.features_kwh).T, strict=True):
        terms[feature.label] = terms.get(feature.label, 0) + kwh
    calendar_kwh = terms[CALENDAR]
    terms[CALENDAR], terms["Public holiday"] = (
        calendar_kwh * ~day.holiday,
        calendar_kwh * day.holiday,
    )
    starts = np.cumsum([0, *(len(each.terms) for each in model.rules[:-1])])
    by_weather_kwh = np.add.reduceat(rules.kwh, starts, axis=1)
    if model.scales_to_home or WEATHER[SUN] not in model.map.planes:
        # Until the home has rules of its own for the sun, its last weeks stand in for them.
        terms["Sunshine"] = seen.sun_kwh[:, 0].sum(axis=1) - by_weather_kwh[:, SUN]
    total_kwh = by_weather_kwh.sum(axis=1) + sum(terms.values())

    own_error = np.diff(np.array(model.errors)[_RANGE]).clip(0.5, 10)[0] / 3
    unit_kwh = np.hypot(error_width_kwh(day, total_kwh) * own_error, seen.weather_doubt_kwh)
    excess_kwh = seen.profile_kwh.sum(axis=1) - total_kwh
    room_kwh = 0.8 * seen.spread_kwh + 0.2 * seen.spread_kwh.mean(axis=1)[:, None]
    hour_unit_kwh = (
        room_kwh + (0.1 * np.abs(excess_kwh) + 0.3 * seen.weather_doubt_kwh)[:, None] / HOURS
    )
    felt, usual = output(model.rules[TEMPERATURE], seen.felt_c).swapaxes(0, 1)
    own_hints_kwh = [
        np.nan_to_num(felt - usual) * day.scale_kwh[:, None] / HOURS,
        -excess_kwh[:, None] * room_kwh / room_kwh.sum(axis=1)[:, None],
    ]
    hints_kwh = np.dstack([seen.hints_kwh, *own_hints_kwh])
    day_hints_kwh = [
        hints_kwh.sum(axis=1),
        seen.day_hints_kwh,
        day.features_kwh[:, _NOT_A_WEEKDAY],
        by_weather_kwh,
        calendar_kwh,
        total_kwh - day.level_kwh,
    ]
    day_context = [
        seen.day_context,
        np.full(len(day), 0 if model.scales_to_home else model.days / (model.days + 40)),
        np.full(len(day), 2 * np.log(own_error)),
        np.log(unit_kwh / day.scale_kwh) + 2,
        np.log(hour_unit_kwh.sum(axis=1) / unit_kwh) - 1,
        2 * seen.weather_doubt_kwh / unit_kwh,
    ]
    inputs = [
        hints_kwh / hour_unit_kwh[..., None],
        seen.context,
        hour_unit_kwh / unit_kwh[:, None],
        np.column_stack(day_hints_kwh) / unit_kwh[:, None],
        np.column_stack(day_context),
        excess_kwh / unit_kwh,
    ]
    held = (each.clip(-network.LARGEST_INPUT, network.LARGEST_INPUT).astype("f") for each in inputs)
    return OwnForecast(terms, rules, total_kwh, unit_kwh, hour_unit_kwh, network.Inputs(*held))


def _with_total(shape_kwh: Floats, total_kwh: Floats, room_kwh: Floats, net: Flags) -> Floats:
    """Bend curves (n, 24) to their totals, most where they vary most. Only net flow is negative."""

    def bent(kwh: Floats, room_kwh: Floats) -> Floats:
        lacking_kwh: Floats = (total_kwh - kwh.sum(axis=1))[:, None]
        shares: Floats = room_kwh / room_kwh.sum(axis=1)[:, None]
        return kwh + shares * lacking_kwh

    curve = bent(shape_kwh, room_kwh)
    positive = curve.clip(min=TINY_KWH / HOURS)
    # A low total must not make a home export in the dark that never has.
    may_export = DAYLIGHT | (shape_kwh < 0)
    flow = bent(np.where(may_export, curve, positive), room_kwh * may_export)
    return np.where(net[:, None], flow, positive * (total_kwh / positive.sum(axis=1))[:, None])


def _recent_misses(missed_kwh: Floats, hour_spread_kwh: Floats) -> Floats:
    """Return (n, hours left, 3), each in kWh for the hour that it corrects.

    `missed_kwh` (n, hours so far) is actual minus forecast, or NaN. `hour_spread_kwh` is (n, 24).
    """
    hour = missed_kwh.shape[1]
    so_far, left = hour_spread_kwh[:, :hour], hour_spread_kwh[:, hour:]
    usual = hour_spread_kwh.mean(axis=1)[:, None]
    limit = settings.LARGEST_MISS * np.maximum(so_far, usual)
    missed = np.nan_to_num(missed_kwh).clip(-limit, limit)
    # Quiet night hours are too little evidence to scale the whole day by.
    in_spreads = missed.sum(axis=1)[:, None] / (so_far.sum(axis=1)[:, None] + 6 * usual)
    last_hour, last_hours = (missed[:, -n:].sum(axis=1)[:, None] / n + 0 * left for n in (1, 4))
    return np.stack([last_hour, last_hours, in_spreads * left], axis=2)


def fit_gains(homes: Iterable[tuple[Floats, Floats]]) -> list[list[float]]:
    """Fit `today_gains` to homes' misses and spreads, each (days, 24), in units of their spread."""
    gram, moment = np.zeros((HOURS, 3, 3)), np.zeros((HOURS, 3))
    for missed_kwh, spread_kwh in homes:
        missed, spread = missed_kwh / spread_kwh.mean(), spread_kwh / spread_kwh.mean()
        for hour in range(1, HOURS):
            inputs = _recent_misses(missed[:, :hour], spread).swapaxes(0, 1)
            gram[: HOURS - hour] += inputs.mT @ inputs
            moment[: HOURS - hour] += (missed.T[hour:, None].clip(-8, 8) @ inputs)[:, 0]
    return list(map(rounded, ridge(gram, moment, 0 * moment, np.eye(3))))


def correct_today(
    prediction: Prediction, model: ForecastModel, series: Series, hour: int, open_h: Floats
) -> None:
    """Put what was measured in place of the first day's forecast, and correct the time to come."""
    seen, row = prediction.seen, prediction.seen.day.row[0]
    length_h, known_h, used_kwh = series.length_h[row], series.known_h[row], series.energy_kwh[row]
    expected_kw = prediction.hourly_kwh[0] / np.where(length_h > 0, length_h, 1)
    missed_kw = series.kwh[row] - series.spent_extra_kwh[row] - expected_kw
    misses = _recent_misses(missed_kw[None, :hour], seen.spread_kwh[:1])[0]
    change_kw = np.pad(
        (misses * model.across_homes.today_gains[: HOURS - hour]).sum(axis=1), (hour, 0)
    )
    if not seen.day.net[0]:
        change_kw = np.maximum(change_kw, -settings.DEEPEST_CUT * expected_kw)
        prediction.least_kwh[0] = used_kwh
    unknown_h = (length_h - known_h).clip(min=0)
    so_far_kwh = used_kwh + expected_kw * unknown_h
    for term, today_kwh in {
        "Used so far, against the forecast": so_far_kwh,
        "Rest of the day, corrected": so_far_kwh + change_kw * open_h,
    }.items():
        prediction.adjust(term, np.vstack([today_kwh, prediction.hourly_kwh[1:]]))
    unknown_share = seen.spread_kwh[0] @ unknown_h / (seen.spread_kwh[0] @ length_h)
    prediction.hour_errors_kwh[0] *= (unknown_h / np.maximum(length_h, 1e-9))[:, None]
    narrowing = settings.NET_RANGE_NARROWING if seen.day.net[0] else settings.RANGE_NARROWING
    prediction.errors_kwh[0] *= unknown_share**narrowing
