"""From a prediction to a published forecast. Live forecasts and backtests both come this way."""

from datetime import date, datetime
from typing import Final

import numpy as np

from dayshape.demand.announced import empty_house_kwh
from dayshape.demand.blocks import MIN_KNOWN_HOURS
from dayshape.demand.days import Days, Floats, by_quarter, known_mean, row_before
from dayshape.demand.draft import LEANING, Draft
from dayshape.demand.model import LEVEL
from dayshape.demand.predict import Prediction
from dayshape.demand.ranks import class_of
from dayshape.demand.situations import Situations
from dayshape.records.forecasts import (
    DEMAND_CLASSES,
    FiredRule,
    Forecast,
    Term,
    WeatherBasis,
)

# Weather older than this says too little about a day to come.
STALE_WEATHER_DAYS: Final = 4
# An empty house varies far less than one that is lived in.
AWAY_ERROR_SHARE: Final = 0.4
CLEARLY_EMPTY: Final = 0.7


def expected_weather(days: Days) -> Floats:
    """Return each day's mean weather (days, 3), recent days standing in for unknown hours."""
    quarters = by_quarter(days.weather)
    for _ in range(STALE_WEATHER_DAYS):
        quarters = np.where(np.isfinite(quarters), quarters, row_before(quarters))
    return known_mean(quarters, axis=1)


def draft_day(days: Days, seen: Situations, prediction: Prediction, n: int, lean: float) -> Draft:
    """Adjust prediction `n` for a losing model, a day announced away and a clock change."""
    row = int(seen.row[n])
    draft = Draft.of(prediction, n, exports=bool(seen.exports[n]))
    if days.away[row]:
        draft.adjust("Announced away", empty_house_kwh(days, row))
        draft.errors_kwh = AWAY_ERROR_SHARE * draft.errors_kwh
    else:
        draft.lean(lean, seen.baseline_kwh[n])
    draft.adjust("Clock change", draft.hourly_kwh * days.length_h[row])
    return draft


def readings_until(days: Days, last_row: int) -> date | None:
    """Return the newest day up to this row that is known well enough to forecast from."""
    for row in range(last_row, -1, -1):
        if np.isfinite(days.kwh[row]).sum() >= MIN_KNOWN_HOURS:
            return date.fromordinal(days.ordinal[row])
    return None


def unleaned_kwh(draft: Draft) -> float:
    return draft.total_kwh - draft.terms_kwh.get(LEANING, 0)


def published(
    draft: Draft,
    days: Days,
    seen: Situations,
    n: int,
    *,
    issued_at: datetime,
    weather: WeatherBasis,
    model_id: str,
) -> Forecast:
    """Return the record of a day that has not begun, rounded to Wh so that its parts add up."""
    row = int(seen.row[n])
    repeats = np.ceil(days.length_h[row] - 0.01).astype(np.int64)
    hourly_wh = _whole_wh(np.repeat(draft.hourly_kwh / np.maximum(repeats, 1), repeats))
    parts_kwh = np.array([*draft.terms_kwh.values(), *(kwh for _, _, kwh in draft.rules)])
    parts_wh = _whole_wh(parts_kwh)
    parts_wh[np.abs(parts_wh).argmax()] += hourly_wh.sum() - parts_wh.sum()
    terms_kwh, rules_kwh = np.split(parts_wh / 1000, [len(draft.terms_kwh)])
    energy_kwh = int(hourly_wh.sum()) / 1000
    edges_kwh = draft.class_edges_kwh
    low_kwh, high_kwh = draft.range_kwh()
    chances = (_whole_wh(draft.class_probabilities()) / 1000).tolist()
    return Forecast(
        date=date.fromordinal(days.ordinal[row]),
        issued_at=issued_at,
        demand_class=DEMAND_CLASSES[class_of(np.array([energy_kwh]), edges_kwh[None])[0]],
        class_probabilities=dict(zip(DEMAND_CLASSES, chances, strict=True)),
        class_edges_kwh=edges_kwh.tolist(),
        energy_kwh=energy_kwh,
        low_kwh=min(round(low_kwh, 3), energy_kwh),
        high_kwh=max(round(high_kwh, 3), energy_kwh),
        used_kwh=0.0,
        remaining_kwh=energy_kwh,
        hourly_kwh=(hourly_wh / 1000).tolist(),
        pattern=None,
        pattern_name=None,
        rules=[
            FiredRule(text=text, strength=round(strength, 3), kwh=kwh)
            for (text, strength, _), kwh in zip(draft.rules, rules_kwh.tolist(), strict=True)
            if kwh or round(strength, 3)
        ],
        terms=[
            Term(name=name, kwh=kwh)
            for name, kwh in zip(draft.terms_kwh, terms_kwh.tolist(), strict=True)
            if kwh or name == LEVEL
        ],
        weather=weather,
        away=bool(days.away[row]),
        seems_empty=bool(seen.empty_now[n] >= CLEARLY_EMPTY and seen.empty_day[n] >= CLEARLY_EMPTY),
        basis="net" if seen.exports[n] else "load",
        model=model_id,
    )


def _whole_wh(kwh: Floats) -> np.ndarray:
    """Round to thousandths without the rounding adding up."""
    return np.diff(np.rint(np.cumsum(kwh) * 1000).astype(np.int64), prepend=0)
