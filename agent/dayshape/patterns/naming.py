"""Words for a pattern, such as "heavy cold weekend, busy afternoon", and when it usually comes.

A name says what sets a pattern's days apart from the home's other days: their size, their
occasion if they have one, and their time of day. No two names have the same size and time.

Every word is true within a `leeway`: 0 admits only the best word, and 1 any that does not yet
mislead. New names get half of that, so that a little drift does not rename a pattern.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dayshape.arrays import Flags, Floats, Ints, coarsen, daily_kwh
from dayshape.patterns.mixture import FLOOR_W
from dayshape.patterns.model import QUARTERS_PER_DAY, WEEKDAYS, Weekday

MONTHS: Final = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip
# Each size up to its multiple of the home's median day.
SIZES: Final = {
    "minimal": 0.35, "very light": 0.62, "light": 0.87, "medium": 1.15,
    "heavy": 1.55, "very heavy": 2.2, "extra heavy": np.inf,
}  # fmt: skip
PERIODS: Final = {
    "night": slice(0, 5), "early morning": slice(5, 8), "morning": slice(8, 11),
    "midday": slice(11, 14), "afternoon": slice(14, 17), "evening": slice(17, 21),
    "late evening": slice(21, 24),
}  # fmt: skip
SIZE_LEEWAY: Final = 0.12
# Shares of the pattern's mean power: by which a period must stand out, and a flat day may rise.
LEAST_CONTRAST: Final = 0.2
FLAT_RISE: Final = 0.3
# The share of a pattern's days that must fit an occasion. Most days are weekdays by chance.
MOSTLY: Final = 0.8
MOSTLY_WEEKDAYS: Final = 0.93
LEAST_WEATHER_CONTRAST_C: Final = 4
# In a shorter history a season cannot be told from a change of habit.
SEASON_DAYS: Final = 330


@dataclass(frozen=True)
class TrainingDays:
    """The days that patterns are learned and named from."""

    dates: NDArray[np.datetime64]  # (days,)
    power_w: Floats  # (days, 288), not negative
    step_h: Floats  # (days,), the spacing of the readings
    temperature_c: Floats  # (days,), NaN if unknown
    of_one_home: bool = True  # one home's weeks and weather say nothing of another's

    @cached_property
    def quarters_w(self) -> Floats:
        return coarsen(self.power_w, QUARTERS_PER_DAY).astype(np.float64)

    @cached_property
    def hourly_w(self) -> Floats:
        return coarsen(self.quarters_w, 24)

    def means_w(self, labels: Ints) -> Floats:
        """Return each group's mean day, shape (groups, 24)."""
        return np.array([self.hourly_w[labels == n].mean(axis=0) for n in range(labels.max() + 1)])

    @property
    def weekdays(self) -> Ints:
        return (self.dates.astype(np.intp) + 3) % 7  # 1970 began on a Thursday

    @property
    def months(self) -> Ints:
        return self.dates.astype("datetime64[M]").astype(np.intp) % 12


class Name(NamedTuple):
    size: str
    occasion: str
    time: str

    def __str__(self) -> str:
        return f"{self.size} {self.occasion}, {self.time}"

    @property
    def is_comparative(self) -> bool:
        """Say whether the pattern could be named only by comparing it with its nearest twin."""
        return self.time.startswith(("busier", "quieter"))


def name_patterns(days: TrainingDays, labels: Ints, old_names: dict[int, str]) -> list[Name]:
    """Return a name for each label. An old name stays while it is true."""
    means_w, names = days.means_w(labels), dict[int, Name]()
    twins_w = means_w[curve_differences(means_w).argmin(axis=1)]

    def free_names(label: int, leeways: Sequence[float]) -> Iterator[Name]:
        taken = {(name.size, name.time) for name in names.values()}
        found = _candidates(days, labels == label, means_w[label] - twins_w[label], leeways)
        return (name for name in found if (name.size, name.time) not in taken)

    # The commonest patterns choose first.
    order = sorted(range(len(means_w)), key=lambda label: -np.sum(labels == label))
    for label in filter(old_names.__contains__, order):
        kept = (name for name in free_names(label, [1]) if str(name) == old_names[label])
        if name := next(kept, None):
            names[label] = name
    for label in order:
        if label not in names:
            names[label] = next(free_names(label, [0, 0.5]))
    return [names[label] for label in range(len(means_w))]


def curve_differences(means_w: Floats) -> Floats:
    """Return the area between each two mean days as a share of their energy; inf from itself."""
    smooth_w = np.array([_smoothed(mean_w) for mean_w in means_w]) + FLOOR_W
    apart_w = np.abs(smooth_w[:, None] - smooth_w).sum(axis=2)
    differences: Floats = 2 * apart_w / (smooth_w[:, None] + smooth_w).sum(axis=2)
    np.fill_diagonal(differences, np.inf)
    return differences


def _candidates(
    days: TrainingDays, members: Flags, over_twin_w: Floats, leeways: Sequence[float]
) -> Iterator[Name]:
    """Yield the true names for some of the days, the best first and comparisons last."""
    own_w = days.hourly_w[members].mean(axis=0) + FLOOR_W
    others_w = np.ones(24) if members.all() else days.hourly_w[~members].mean(axis=0) + FLOOR_W
    ratio = float(daily_kwh(own_w) / np.median(daily_kwh(days.hourly_w + FLOOR_W)))
    beginnings: list[tuple[str, str]] = []
    for leeway in leeways:
        occasions = _occasions(days, members, leeway) if days.of_one_home else ["day"]
        beginnings += (found := list(product(_sizes(ratio, leeway), occasions)))
        for beginning, time in product(found, _times(own_w, others_w, leeway)):
            yield Name(*beginning, time)
    for beginning, time in product(beginnings, _comparisons(over_twin_w, every=leeways[-1] < 1)):
        yield Name(*beginning, time)


def _sizes(ratio: float, leeway: float) -> list[str]:
    stretch = 1 + SIZE_LEEWAY * leeway
    bands = zip(SIZES, (0, *SIZES.values()), SIZES.values(), strict=False)
    return [size for size, low, high in bands if low / stretch < ratio <= high * stretch]


def _times(own_w: Floats, others_w: Floats, leeway: float) -> list[str]:
    """Return what stands out in a day's shape, against the shape of the other days."""
    own, others = _smoothed(own_w / own_w.mean()), _smoothed(others_w / others_w.mean())
    rise, contrast = own.max() - 1, own - others
    flat = ["flat"] if rise <= FLAT_RISE * (1 + leeway / 2) else []
    if rise <= FLAT_RISE * (1 - leeway / 2):
        return flat
    # A flatter day has a larger share at night without being busy then, and the other way round.
    busy = _by_period(np.where(own > 1.1 - leeway / 10, contrast, 0))
    quiet = _by_period(np.where((own < 1 + leeway / 5) & (own_w < others_w), -contrast, 0))
    # People know their days by what they do in them, so a lull must be clearer than a peak.
    scores = {f"busy {period}": score for period, score in busy.items()}
    scores |= {f"quiet {period}": score / 2 for period, score in quiet.items()}
    for (first, early), (second, late) in combinations(PERIODS.items(), 2):
        lower = min(busy[first], busy[second])
        if 0 < late.start - early.stop < 15 and contrast[early.stop : late.start].min() < lower / 2:
            scores[f"busy {first} and {second}"] = 1.3 * lower
    scores["usual shape"] = LEAST_CONTRAST
    least = max(scores.values()) * (1 - leeway / 2)
    return [time for time in _best_first(scores) if scores[time] >= least] + flat


def _comparisons(over_twin_w: Floats, *, every: bool) -> list[str]:
    """Return how a day differs from its twin, the clearest difference first.

    With `every` there are more of these than a model can have patterns, so one is always free.
    """
    excess_w = _smoothed(over_twin_w)
    scores = {
        f"{word} {period}": sign * float(excess_w[hours].mean())
        for word, sign in (("busier", 1), ("quieter", -1))
        for period, hours in PERIODS.items()
    }
    least = 0 if every else max(scores.values()) / 2
    periods = [time for time in _best_first(scores) if scores[time] > least]
    hours = np.argsort(-np.abs(excess_w), kind="stable").tolist()
    by_hour = [f"{'busier' if excess_w[hour] > 0 else 'quieter'} at {hour:02}:00" for hour in hours]
    return periods + by_hour + (_best_first(scores) if every else [])


def _occasions(days: TrainingDays, members: Flags, leeway: float) -> list[str]:
    """Return the kinds of day, such as "cold weekend", that `members` mostly fall on."""
    weeks, weekend, seasons = ["day"], days.weekdays >= 5, [""]
    if _depends_on(members, weekend.astype(np.intp), critical=6.6 * (1 - leeway / 2)):
        share = float(weekend[members].mean())
        on_weekdays = _if_mostly("weekday", 1 - share, MOSTLY_WEEKDAYS, leeway, otherwise=weeks)
        weeks = _if_mostly("weekend", share, MOSTLY, leeway, otherwise=on_weekdays)
        weeks += ["day"] * (leeway == 1)
    if np.isfinite(days.temperature_c[members]).mean() > 0.5:
        seasons = _weathers(days.temperature_c, members, leeway)
    elif np.ptp(days.dates).astype(int) >= SEASON_DAYS:
        seasons = _months(days.months[members], leeway)
    return [f"{season} {week}".lstrip() for season, week in product(seasons, weeks)]


def _if_mostly(
    word: str, share: float, least: float, leeway: float, otherwise: list[str]
) -> list[str]:
    """Return the word if `share` reaches `least`, the others if not, and near that edge both."""
    margin = leeway * (1 - least)
    return [word] * (share >= least - margin) + otherwise * (share < least + margin)


def _weathers(temperature_c: Floats, members: Flags, leeway: float) -> list[str]:
    """Return the words for the weather of some of the days. An empty one says nothing."""
    known = np.isfinite(temperature_c)
    own_c, median_c = temperature_c[members & known], np.median(temperature_c[known])
    if abs(own_c.mean() - median_c) < LEAST_WEATHER_CONTRAST_C - leeway:
        return [""]
    is_warmer = own_c.mean() > median_c
    edge_c, words = (15, ("mild", "warm")) if is_warmer else (10, ("cold", "cool"))
    share, found = float(np.mean((own_c > median_c) == is_warmer)), [""] * (leeway == 1)
    for mean_c in (own_c.mean() - 2 * leeway, own_c.mean() + 2 * leeway):
        found += _if_mostly(words[int(mean_c >= edge_c)], share, MOSTLY, leeway, otherwise=[""])
    return found


def _months(months: Ints, leeway: float) -> list[str]:
    """Return the runs of months that hold most of the days, the shortest first."""
    counts = np.bincount(months, minlength=12)
    runs = sorted(_month_runs(2, 6), key=lambda run: (len(run), -counts[run].sum()))
    found = [
        f"{MONTHS[run[0]][:3]}-{MONTHS[run[-1]][:3]}"
        for run in runs
        if counts[run].sum() / len(months) >= 0.9 - leeway / 5
    ]
    return [*found, ""] if leeway == 1 else found[:1] or [""]


def _smoothed(hourly: Floats) -> Floats:
    padded = np.concatenate([hourly[:1], hourly, hourly[-1:]])
    return np.convolve(padded, [0.25, 0.5, 0.25], "valid")


def _by_period(hourly: Floats) -> dict[str, float]:
    return {period: float(hourly[hours].max()) for period, hours in PERIODS.items()}


def _best_first(scores: dict[str, float]) -> list[str]:
    return sorted(scores, key=lambda word: -scores[word])


def _month_runs(shortest: int, longest: int) -> list[Ints]:
    lengths = range(shortest, longest + 1)
    return [(first + np.arange(length)) % 12 for length in lengths for first in range(12)]


def usual_weekdays(members: Flags, weekdays: Ints) -> list[Weekday]:
    """Return the weekdays on which `members` are more common than chance explains."""
    if not _depends_on(members, weekdays, critical=16.8):
        return []
    return [name for day, name in enumerate(WEEKDAYS) if _likelier(members, weekdays == day) > 1.1]


def usual_season(members: Flags, months: Ints) -> str | None:
    """Return the run of months, counted from 0, in which `members` mostly fall, if any."""
    if not _depends_on(members, months, critical=24.7):
        return None
    observed = np.bincount(months, minlength=12)
    rates = np.bincount(months[members], minlength=12) / np.maximum(observed, 1)
    above = np.where(observed, rates - rates[observed > 0].mean(), 0)
    run = max(_month_runs(1, 8), key=lambda run: round(above[run].sum(), 9))
    if rates[run].sum() < 0.7 * rates.sum() or _likelier(members, np.isin(months, run)) < 1.3:
        return None
    return " to ".join(dict.fromkeys((MONTHS[run[0]], MONTHS[run[-1]])))


def _likelier(members: Flags, within: Flags) -> float:
    return float(members[within].mean() / members.mean()) if within.any() else 0


def _depends_on(members: Flags, kinds: Ints, critical: float) -> bool:
    """Pearson's chi-squared test of independence; `critical` is its value at 1%."""
    share = members.mean()
    observed = np.bincount(kinds)
    excess = np.bincount(kinds, members) - share * observed
    return bool((excess**2 / np.maximum(observed, 1)).sum() > critical * share * (1 - share))
