"""The forecasts of one moment, as published. Every caller's numbers come from `adjusted`."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Final

import numpy as np

from dayshape.arrays import Flags, Floats, Ints
from dayshape.errors import UserError
from dayshape.forecast import settings
from dayshape.forecast.classes import class_of
from dayshape.forecast.features import BATCH, LEVEL, Rows
from dayshape.forecast.hours import Hours, hours_of
from dayshape.forecast.model import ERROR_SHARES, HOURLY_SHARES, TEMPERATURE, ForecastModel
from dayshape.forecast.occupancy import empty_house_kwh
from dayshape.forecast.prediction import Prediction, correct_today, predict
from dayshape.forecast.rules import fire
from dayshape.forecast.series import HOURS, TINY_KWH, Series
from dayshape.records.readings import HOUR_S, midnight_s
from dayshape.records.results import (
    DEMAND_CLASSES,
    ISSUES,
    AgainstRecent,
    FiredRule,
    Forecast,
    Issue,
    IssuedForecast,
    PartForecast,
    Term,
    WeatherBasis,
)

DAYS_AHEAD: Final = 2
# How long before its day each kind of stored forecast is made.
AHEAD_H: Final[dict[Issue, int]] = {"midnight": 0, "noon": 12}
LEANING: Final = "Leaning on the 7-day mean"


def issue(
    model: ForecastModel, series: Series, issued_at: datetime, model_id: str = ""
) -> list[Forecast]:
    """Forecast today, tomorrow and the day after from what was known at `issued_at`.

    The series must hold those three days, for their weather and calendar.
    """
    now = issued_at.astimezone(series.zone).replace(microsecond=0)
    today = series.row_of(now.date())
    if series.ordinal[today : today + DAYS_AHEAD + 1].tolist()[-1:] != [
        now.toordinal() + DAYS_AHEAD
    ]:
        raise ValueError(f"the series must hold {now.date()} and the {DAYS_AHEAD} days after it")
    series = _as_known(series, now)
    today = series.row_of(now.date())
    hours = _three_days(series, today, now.hour)
    prediction, seen = (
        adjusted(predict(model, hours), series, np.full(len(hours), today)),
        hours.day,
    )
    open_h = series.length_h[seen.row]
    elapsed_h = (now.timestamp() - midnight_s(now.date(), series.zone)) / HOUR_S
    unknown_h = (open_h[0] - series.known_h[today]).clip(min=0)
    open_h[0] = (np.cumsum(open_h[0]) - elapsed_h).clip(0, unknown_h)
    correct_today(prediction, model, series, now.hour, open_h[0])
    spent_kwh = (series.spent_extra_kwh * series.known_h)[seen.row].sum(axis=1)
    add_extras(prediction, series.extra_kwh[seen.row] - spent_kwh, open_h)

    forecasts = list(records(prediction, series, [now] * len(seen), model_id))
    to_come_kwh = prediction.hourly_kwh[0] - series.energy_kwh[today]
    remaining_kwh = float(to_come_kwh @ (open_h[0] / np.maximum(unknown_h, 1e-9)))
    forecasts[0].used_kwh = round(float(series.energy_kwh[today].sum()), 3)
    forecasts[0].remaining_kwh = round(remaining_kwh if seen.net[0] else max(remaining_kwh, 0), 3)
    for forecast, row in zip(forecasts, seen.row.tolist(), strict=True):
        by_quarter = np.isfinite(series.forecast_weather[row]).reshape(4, -1).any(axis=1)
        to_come = by_quarter[now.hour // 6 * (row == today) :]
        forecast.weather = _weather_basis(series, row, to_come.mean() >= 0.5)
    return forecasts


def _as_known(series: Series, now: datetime) -> Series:
    """Keep what was known at `now` and can bear on a forecast."""
    today = series.row_of(now.astimezone(series.zone).date())
    at_home = np.flatnonzero((series.usable & ~series.away)[:today])
    return series[
        at_home[-settings.LOOKBACK_DAYS] if len(at_home) > settings.LOOKBACK_DAYS else 0 :
    ].until(now)


def _three_days(series: Series, today: int, hour: int) -> Hours:
    """Return today as seen at midnight, and later days as seen from today's last readings."""
    read_hours = np.flatnonzero(np.isfinite(series.kwh[today, :hour]))
    hour = int(read_hours[-1]) + 1 if len(read_hours) else 0
    later = [_day_ahead(series, today, lead, hour) for lead in range(1, DAYS_AHEAD + 1)]
    # Once residents are back, the rest of today is no longer an empty house's.
    seen = [_day_ahead(series, today, 0, 0, most_empty=float(later[0].day.empty_now[0])), *later]
    informed = [each for each in seen if each.day.known_days[0]]
    if not informed:
        raise UserError(
            f"There are too few meter readings to forecast from: it takes "
            f"{settings.MIN_KNOWN_HOURS} hours of one day. Import some with `dayshape import`, or "
            "let `dayshape run` collect them."
        )
    # On a home's first day, one of the two viewpoints may have too few hours behind it.
    return Hours.join(
        [
            each
            if each.day.known_days[0]
            else replace(informed[0], day=replace(informed[0].day, row=each.day.row))
            for each in seen
        ]
    )


def _day_ahead(series: Series, today: int, lead: int, hour: int, most_empty: float = 1.0) -> Hours:
    seen = hours_of(series, np.array([today + lead]), lead * HOURS - hour, most_empty=most_empty)
    # The basis changes with today's readings, not at the next midnight.
    net = series.net[[today]] if series.known_h[today].any() else seen.day.net
    return replace(seen, day=replace(seen.day, net=net))


def to_store(
    model: ForecastModel, series: Series, now: datetime, kind: Issue
) -> IssuedForecast | None:
    """Return today's midnight or noon forecast as it is kept for scoring, if one could be made."""
    series = _as_known(series, now)
    today, lead = series.row_of(now.astimezone(series.zone).date()), ISSUES.index(kind)
    seen = _day_ahead(series, today, lead, lead * HOURS - AHEAD_H[kind])
    if not seen.day.known_days[0]:
        return None
    prediction = _whole_days(model, series, seen, kind)
    (total_kwh,), ((low_kwh, high_kwh),) = prediction.total_kwh, prediction.range_kwh()
    return IssuedForecast(
        date=series.date_of(today + lead),
        issued=kind,
        energy_kwh=round(float(total_kwh), 3),
        low_kwh=round(float(low_kwh), 3),
        high_kwh=round(float(high_kwh), 3),
        baseline_kwh=round(float(seen.baseline_kwh[0] @ series.length_h[today + lead]), 3),
        model_kwh=round(float(total_kwh - prediction.terms_kwh[LEANING][0]), 3),
    )


@dataclass(frozen=True)
class Hindcast(Rows):
    """What was expected of each day at its midnight. NaN where there was nothing to go on."""

    hourly_kwh: Floats  # (days, 24) by wall-clock hour: 0 if skipped, doubled if repeated
    baseline_kwh: Floats  # (days,), the 7-day mean
    class_edges_kwh: Floats  # (days, 3), always known
    temperature_kwh: Floats  # (days,), what the rules for it added to recent days
    sun_kwh: Floats  # (days, 2, 24): what the sun added to recent days, and in all; else NaN
    empty: Flags  # (days,), whether the house seemed empty, as judged when the day was over


def hindcast(model: ForecastModel, series: Series, start: int = 0) -> Hindcast:
    """Give what `issue` gives at each midnight from row `start`, with that day's weather known."""
    # A starter's classes need a level, which the first day has to take from itself.
    own_kwh = np.nan_to_num(HOURS * np.stack([series.kwh, np.abs(series.kwh)], axis=1))
    own_kwh = own_kwh.sum(axis=2) / np.maximum(np.isfinite(series.kwh).sum(axis=1), 1)[:, None]
    hours, batches = hours_of(series, np.arange(start, len(series)), ahead_h=0), []
    for first in range(0, max(len(hours), 1), BATCH):
        seen = hours[first : first + BATCH]
        informed, rows = seen.day.known_days > 0, seen.day.row
        usual_kwh = np.where(informed[:, None], seen.day.usual_kwh, own_kwh[rows])
        seen = replace(seen, day=replace(seen.day, usual_kwh=usual_kwh))
        prediction, unknown = (
            _whole_days(model, series, seen, "midnight"),
            np.where(informed, 0, np.nan),
        )
        batches.append(
            Hindcast(
                hourly_kwh=prediction.hourly_kwh + unknown[:, None],
                baseline_kwh=(seen.baseline_kwh * series.length_h[rows]).sum(axis=1) + unknown,
                class_edges_kwh=prediction.class_edges_kwh,
                temperature_kwh=fire(model.rules[: TEMPERATURE + 1], seen.day).kwh.sum(axis=1),
                sun_kwh=seen.sun_kwh,
                empty=np.r_[hours.day.empty_day >= settings.CLEARLY_EMPTY, False][rows + 1 - start],
            )
        )
    return Hindcast.join(batches)


def _whole_days(model: ForecastModel, series: Series, seen: Hours, kind: Issue) -> Prediction:
    rows = seen.day.row
    prediction = adjusted(predict(model, seen), series, rows - ISSUES.index(kind))
    add_extras(prediction, series.extra_kwh[rows], series.length_h[rows])
    return prediction


def adjusted(prediction: Prediction, series: Series, issue_rows: Ints) -> Prediction:
    """Allow for a losing model, days announced away and clock changes, in place."""
    seen, rows = prediction.seen, prediction.seen.day.row
    away = series.away[rows]
    # The paper's method is there to be scored as it is. A part has no stored forecasts to go by.
    is_exempt = away | prediction.by_paper | series.is_part[rows]
    share = leaning(series, issue_rows, np.sign(rows - issue_rows)) * ~is_exempt
    toward_kwh = share[:, None] * (seen.baseline_kwh - prediction.hourly_kwh)
    prediction.adjust(LEANING, prediction.hourly_kwh + toward_kwh)
    hourly_kwh = prediction.hourly_kwh.copy()
    for n in np.flatnonzero(away):
        hourly_kwh[n] = empty_house_kwh(series, int(issue_rows[n]))
    prediction.adjust("Announced away", hourly_kwh)
    prediction.errors_kwh[away] *= settings.AWAY_ERROR_SHARE
    prediction.hour_errors_kwh[away] *= settings.AWAY_ERROR_SHARE
    prediction.adjust("Clock change", prediction.hourly_kwh * series.length_h[rows])
    prediction.hour_errors_kwh *= series.length_h[rows, :, None]
    return prediction


def add_extras(prediction: Prediction, extra_kwh: Floats, open_h: Floats) -> None:
    """Spread announced extras (n,) evenly over the time `open_h` (n, 24) still to come."""
    left_h = open_h.sum(axis=1)[:, None]
    extra_kwh = extra_kwh[:, None].clip(0, settings.LARGEST_EXTRA_KW * left_h)
    spread_kwh = extra_kwh * open_h / np.maximum(left_h, 1e-9)
    prediction.adjust("Announced extra", prediction.hourly_kwh + spread_kwh)
    prediction.errors_kwh += settings.EXTRA_DOUBT * extra_kwh * (2 * np.array(ERROR_SHARES) - 1)
    # Nobody says in which hours it will come.
    prediction.hour_errors_kwh += spread_kwh[..., None] * 2.5 * (np.array(HOURLY_SHARES) - 0.5)


def leaning(series: Series, issue_rows: Ints, kinds: Ints) -> Floats:
    """Return the 7-day mean's share, 0 to 1, in forecasts of these kinds made on these days.

    This is the safety net: the share rises while the forecasts of the last days lost to that mean.
    """
    judged = issue_rows[:, None] - np.arange(1, settings.JUDGED_DAYS + 1)
    said_kwh = series.issued_kwh[judged.clip(min=0), kinds[:, None]].transpose(2, 0, 1)
    errors = np.abs(said_kwh - series.totals_kwh[judged.clip(min=0)])
    counted = np.isfinite(errors).all(axis=0) & (judged >= 0)
    errors, count = np.where(counted, errors, 0), np.maximum(counted.sum(axis=1), 1)
    model_error, baseline_error = errors.sum(axis=2) / count + TINY_KWH
    loss = model_error - baseline_error
    scatter = np.sqrt((counted * (errors[0] - errors[1] - loss[:, None]) ** 2).sum(axis=1) / count)
    steadiness = loss / (scatter + TINY_KWH) * np.sqrt(count)
    share: Floats = np.interp(model_error / baseline_error, settings.LOSING, (0, 1))
    share *= np.interp(steadiness, settings.STEADILY, (0, 1)) * (
        count >= settings.FEWEST_JUDGED_DAYS
    )
    return share


def _weather_basis(series: Series, row: int, is_forecast: bool | np.bool_) -> WeatherBasis:
    if is_forecast:
        return "forecast"
    return "recent" if np.isfinite(series.expected_weather[row]).any() else "none"


def records(
    prediction: Prediction, series: Series, issued_at: list[datetime], model_id: str
) -> Iterator[Forecast]:
    """Yield each day as if it had not begun, rounded to Wh so that its parts add up."""
    seen, firing = prediction.seen.day, prediction.rules
    names = list(prediction.terms_kwh)
    reasons_kwh = np.column_stack([*prediction.terms_kwh.values(), firing.kwh])
    ranges_kwh = prediction.range_kwh().round(3).tolist()
    quantiles_kwh, probabilities = (
        prediction.hourly_quantiles_kwh(),
        prediction.class_probabilities(),
    )
    usable_rows = np.flatnonzero(series.usable)
    for n, (row, now) in enumerate(zip(seen.row.tolist(), issued_at, strict=True)):
        repeats = np.ceil(series.length_h[row] - 0.01).astype(np.int64)
        hours = np.repeat(np.arange(HOURS), repeats)
        hourly_wh = _whole_wh(prediction.hourly_kwh[n, hours] / repeats[hours])
        reasons_wh = _whole_wh(reasons_kwh[n])
        reasons_wh[np.abs(reasons_wh).argmax()] += hourly_wh.sum() - reasons_wh.sum()
        reasons = (reasons_wh / 1000).tolist()
        strengths = firing.strength[n].round(3).tolist()
        energy_kwh, edges_kwh = int(hourly_wh.sum()) / 1000, prediction.class_edges_kwh[n]
        chances = (_whole_wh(probabilities[n]) / 1000).tolist()
        today = series.row_of(now.date())
        # A day is usable from noon at the earliest.
        read = usable_rows[
            : np.searchsorted(usable_rows, today + (now.hour > settings.MIN_KNOWN_HOURS))
        ]
        yield Forecast(
            date=series.date_of(row),
            issued_at=now,
            demand_class=DEMAND_CLASSES[class_of(np.array([energy_kwh]), edges_kwh[None])[0]],
            class_probabilities=dict(zip(DEMAND_CLASSES, chances, strict=True)),
            class_edges_kwh=edges_kwh.tolist(),
            energy_kwh=energy_kwh,
            low_kwh=min(ranges_kwh[n][0], energy_kwh),
            high_kwh=max(ranges_kwh[n][1], energy_kwh),
            used_kwh=0.0,
            remaining_kwh=energy_kwh,
            hourly_kwh=(hourly_wh / 1000).tolist(),
            hourly_quantiles_kwh=(
                (quantiles_kwh[n, hours].T / repeats[hours]).round(3) + 0.0
            ).tolist(),
            against_recent=_against_recent(energy_kwh, series, today),
            pattern=None,
            pattern_name=None,
            rules=[
                FiredRule(text=firing.describe(n, rule), strength=strength, kwh=kwh)
                for rule, (strength, kwh) in enumerate(
                    zip(strengths, reasons[len(names) :], strict=True)
                )
                if kwh or strength
            ],
            terms=[
                Term(name=name, kwh=kwh)
                for name, kwh in zip(names, reasons, strict=False)
                if kwh or name == LEVEL
            ],
            weather=_weather_basis(series, row, np.isfinite(series.daily_weather[row]).any()),
            away=bool(series.away[row]),
            seems_empty=bool(min(seen.empty_now[n], seen.empty_day[n]) >= settings.CLEARLY_EMPTY),
            readings_until=series.date_of(read[-1]) if len(read) else None,
            basis="net" if seen.net[n] else "load",
            model=model_id,
        )


def _against_recent(total_kwh: float, series: Series, today: int) -> AgainstRecent:
    recent = slice(max(today - settings.RECENT_DAYS, 0), today)
    totals = np.sort(series.totals_kwh[recent][~series.away[recent]])
    if not (last := int(np.isfinite(totals).sum())):
        return "usual"
    low, median, high = np.interp(
        np.array([0.25, 0.5, 0.75]) * (last - 1), range(last), totals[:last]
    )
    if total_kwh < min(low, median - settings.USUAL_WITHIN * abs(median)) - TINY_KWH:
        return "lower"
    is_higher = total_kwh > max(high, median + settings.USUAL_WITHIN * abs(median)) + TINY_KWH
    return "higher" if is_higher else "usual"


def _whole_wh(kwh: Floats) -> Ints:
    """Round to thousandths without the rounding adding up."""
    running = np.rint(np.cumsum(kwh) * 1000).astype(np.int64)
    running[1:] -= running[:-1].copy()
    return running


def add_parts(house: Forecast, parts: Mapping[str, Forecast], inside: Set[str]) -> None:
    """Give a forecast its parts, each issued like it. Those `inside` the house never exceed it.

    One that has fallen silent is left out, or it would go on taking the others' share.
    """
    newest = house.readings_until or house.date
    parts = {
        name: part
        for name, part in parts.items()
        if (newest - (part.readings_until or part.date)).days <= settings.PART_SILENT_DAYS
    }
    room_kwh, top_kwh = np.array(house.hourly_kwh), house.high_kwh
    if house.basis == "net":  # the load behind a net meter is not known
        room_kwh, top_kwh = room_kwh + np.inf, np.inf
    wanted_kwh = np.sum([part.hourly_kwh for name, part in parts.items() if name in inside], axis=0)
    share = np.minimum(room_kwh.clip(min=0) / np.maximum(wanted_kwh, 1e-9), 1)
    for name, part in parts.items():
        hourly_kwh, high_kwh = np.array(part.hourly_kwh), part.high_kwh
        if name in inside:
            hourly_kwh = np.floor(1000 * hourly_kwh * share + 1e-6) / 1000
            high_kwh = min(high_kwh, top_kwh)
        energy_kwh = round(float(hourly_kwh.sum()), 3)
        house.parts[name] = PartForecast(
            energy_kwh=energy_kwh,
            low_kwh=min(part.low_kwh, energy_kwh),
            high_kwh=max(high_kwh, energy_kwh),
            hourly_kwh=hourly_kwh.tolist(),
        )
