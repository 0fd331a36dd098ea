"""Why a day was unusual, in one sentence that a resident understands."""

from typing import Final

import numpy as np

from dayshape.analysis.surprise import MEASURES, surprises
from dayshape.analysis.table import DayTable
from dayshape.patterns.arrays import Floats
from dayshape.patterns.model import WEEKDAYS
from dayshape.records.forecasts import Announcements

# A run of hours grows while the next hour holds this share of its mean excess.
EDGE_SHARE: Final = 0.4
WHOLE_DAY_HOURS: Final = 18
WHOLE_DAY: Final = "spread over the whole day"


def unusual_reasons(
    table: DayTable, actual_w: Floats, expected_w: Floats, announced: Announcements
) -> dict[int, str]:
    """Return a sentence for each unusual row. Power is hourly, (days, 24), and NaN if unknown."""
    found = surprises(actual_w, expected_w)
    reasons = {}
    for row in np.flatnonzero(found.unusual).tolist():
        day, more = table.date_of(row), found.more[row]
        excess_kwh = np.nan_to_num(actual_w[row] - expected_w[row]) / 1000
        than = f"than expected for {_kind_of_day(table, row)}"
        if not more:
            if day not in announced.away and excess_kwh.sum() < 0:
                reasons[row] = _explain(-excess_kwh, slice(0, 24), f"less {than}")
        elif excess_kwh.sum() > 2 * announced.extra_kwh.get(day, -np.inf):
            reasons[row] = _explain_floor(
                excess_kwh.sum(), found.floor_rise_w[row], than
            ) or _explain(excess_kwh, MEASURES[found.cause[row]].hours, f"more {than}")
    return reasons


def _explain_floor(excess_kwh: float, rise_w: float, than: str) -> str | None:
    """Return the sentence for a load that stayed on day and night, if that is the story."""
    rise_kwh = rise_w * 24 / 1000
    if rise_kwh <= max(excess_kwh / 3, 0):
        return None
    if excess_kwh < rise_kwh / 2:
        return f"{rise_w:.0f} W more base load {than}, {WHOLE_DAY}"
    return f"{excess_kwh:.1f} kWh more {than}, {WHOLE_DAY}, with base load up {rise_w:.0f} W"


def _explain(excess_kwh: Floats, suspect: slice, compared: str) -> str:
    start, end = _hours_of(excess_kwh, suspect)
    total_kwh, within_kwh = excess_kwh.sum(), excess_kwh[start:end].sum()
    hours = f"{start:02}:00-{end:02}:00"
    if total_kwh < within_kwh / 2:
        return f"{within_kwh:.1f} kWh {compared} during {hours}, offset at other times"
    if end - start >= WHOLE_DAY_HOURS:
        return f"{total_kwh:.1f} kWh {compared}, {WHOLE_DAY}"
    if within_kwh < total_kwh / 2:
        return f"{total_kwh:.1f} kWh {compared}, {within_kwh:.1f} kWh of it {hours}"
    return f"{total_kwh:.1f} kWh {compared}, mostly {hours}"


def _hours_of(excess_kwh: Floats, suspect: slice) -> tuple[int, int]:
    """Return the run of hours that holds the excess, among those centred in `suspect`."""
    starts, ends = np.triu_indices(25, 1)
    running_kwh = np.concatenate([[0], excess_kwh.cumsum()])
    merit = (running_kwh[ends] - running_kwh[starts]) / (ends - starts) ** EDGE_SHARE
    centres = (starts + ends) / 2
    best = np.where((suspect.start <= centres) & (centres <= suspect.stop), merit, -np.inf).argmax()
    return int(starts[best]), int(ends[best])


def _kind_of_day(table: DayTable, row: int) -> str:
    weekday = WEEKDAYS[table.date_of(row).weekday()]
    observed_c, forecast_c = table.weather[row, :, 0], table.weather_forecast[row, :, 0]
    hourly_c = np.where(np.isfinite(observed_c), observed_c, forecast_c)
    if np.isfinite(hourly_c).sum() < 6:
        return f"a {weekday}"
    mean_c = round(float(np.nanmean(hourly_c)))
    return f"{'an' if mean_c in (8, 11, 18) else 'a'} {mean_c} °C {weekday}"
