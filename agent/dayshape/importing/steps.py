"""How long each row of a series lasts. A missing row is a gap, not a longer row before it."""

from typing import Final

import numpy as np

from dayshape.errors import UserError
from dayshape.importing.series import Floats, Seconds, Series
from dayshape.records.readings import DAY_S

# This many like gaps in a row are the meter's step, which may change within a file.
RUN_ROWS: Final = 8
JITTER: Final = 0.1
IRREGULAR_HELD_S: Final = 900
_SLICE_ROWS: Final = 2**18


def gaps_s(time_s: Floats) -> Seconds:
    return np.subtract(time_s[1:], time_s[:-1], out=np.empty(max(len(time_s) - 1, 0), np.float32))


def typical(values: Floats | Seconds) -> float:
    """Return the median of a sample spread over the values, or 0 if there are none."""
    sample = values[:: len(values) // 10_001 + 1]
    ordered = np.sort(sample[np.isfinite(sample)])
    return float(ordered[(len(ordered) - 1) // 2]) if len(ordered) else 0.0


def check_step(step_s: float) -> None:
    if step_s > 1.5 * DAY_S:
        raise UserError(
            f"its rows are {step_s / DAY_S:.0f} days apart, which shows nothing of single days. "
            "Download daily or finer data, or check --date-order."
        )


def spans(series: Series) -> tuple[Floats, Seconds]:
    """Return the start and length of each row of an ordered series. No two rows overlap."""
    time_s, length_s = series.time_s, series.length_s
    gap_s = gaps_s(time_s)
    if length_s is not None and typical(length_s) > 0:
        # An end may be written as the last minute or second that is included: 0:00 to 0:14.
        slack_s = typical(gap_s) - typical(length_s)
        length_s = np.where(length_s > 0, length_s, np.float32(typical(length_s)))
        length_s += slack_s if 0 < slack_s <= 60 else 0
        np.minimum(length_s[:-1], gap_s, out=length_s[:-1])
        return time_s, length_s
    if not len(gap_s):
        raise UserError("one row does not show how long a row lasts. Import a longer file.")
    if series.stamps == "end":
        length_s = _until_next(gap_s[::-1], held=False)[::-1]
        return time_s - length_s, length_s
    return time_s, _until_next(gap_s, held=series.held)


def _until_next(gap_s: Seconds, *, held: bool) -> Seconds:
    if held:
        return np.minimum(np.append(gap_s, np.float32(min(typical(gap_s), 60))), np.float32(DAY_S))
    step_s, on_grid = _local_steps(gap_s)
    for start in range(0, len(gap_s), _SLICE_ROWS):
        gaps = gap_s[start : start + _SLICE_ROWS]
        steps = step_s[start : start + len(gaps)]
        reach_s = 1.5 * steps if on_grid else np.maximum(3 * steps, IRREGULAR_HELD_S)
        np.copyto(steps, gaps, where=gaps <= reach_s)
    return step_s


def _local_steps(gap_s: Seconds) -> tuple[Seconds, bool]:
    """Return the step in force at each row, the last too, and whether rows keep to steps at all."""
    unlike = (gap_s[1:] > (1 + JITTER) * gap_s[:-1]) | (gap_s[:-1] > (1 + JITTER) * gap_s[1:])
    firsts = np.append(0, np.flatnonzero(unlike) + 1)
    counts = np.diff(firsts, append=len(gap_s))
    runs = counts >= RUN_ROWS
    if counts[runs].sum() >= len(gap_s) / 2:
        firsts = firsts[runs]
        # The first gap of a run may be a day that a clock change made shorter.
        steps_s = np.sort(gap_s[firsts[:, None] + np.arange(RUN_ROWS)])[:, RUN_ROWS // 2]
        return np.repeat(steps_s, np.diff(np.append(0, firsts[1:]), append=len(gap_s) + 1)), True
    shortest_s = np.sort(gap_s)[len(gap_s) // 20]
    multiples = gap_s / shortest_s
    if shortest_s >= 30 and np.mean(np.abs(multiples - multiples.round()) < JITTER) > 0.9:
        return np.full(len(gap_s) + 1, shortest_s, np.float32), True
    return np.full(len(gap_s) + 1, typical(gap_s), np.float32), False
