"""What a file's values show that its names leave unsaid."""

from dataclasses import replace
from zoneinfo import ZoneInfo

from dayshape.errors import UserError
from dayshape.importing.series import Series, clock, spans, typical
from dayshape.importing.vocabulary import says
from dayshape.importing.wall_clock import offset_s
from dayshape.records.readings import DAY_S


def read_at_ends(series: Series) -> Series:
    """Return a counter whose rows are periods with each reading at the end of its period."""
    if series.length_s is None or typical(series.length_s) <= 0 or says(series.name, "start"):
        return series
    start_s, length_s = spans(series)
    return replace(series, time_s=start_s + length_s, length_s=None)


def check_stamps(series: Series, zone: ZoneInfo) -> None:
    step_s = typical(spans(series)[1])
    first_s, last_s = (time_s + offset_s(time_s, zone) for time_s in series.time_s[[0, -1]])
    whole_days = first_s % DAY_S == step_s and last_s % DAY_S == 0
    if whole_days and not series.stamps and not series.held:
        raise UserError(
            f"it runs from {clock(series.time_s[0], zone)} to midnight, as if each time ended its "
            "interval. Give --stamps end, or --stamps start if they do not."
        )
