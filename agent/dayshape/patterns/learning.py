"""From days to a model of their patterns."""

from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.typing import NDArray

from dayshape.arrays import Floats, Ints, coarsen, daily_kwh
from dayshape.patterns.clustering import (
    ASIDE,
    Curves,
    carry_on,
    merge_groups,
    paper_groups,
    scatter_kwh,
    settle,
    ward_groups,
)
from dayshape.patterns.matching import rank_patterns
from dayshape.patterns.mixture import Mixtures, fit_mixtures
from dayshape.patterns.model import QUARTERS_PER_DAY, Pattern, PatternMethod, PatternModel
from dayshape.patterns.naming import has_outgrown, name_pattern, usual_season, usual_weekdays

# The days from which there are 1, 2, ... 8 patterns. The last allows for a year with gaps.
DAYS_FOR_PATTERNS: Final = (0, 14, 35, 70, 120, 170, 230, 300)
LEAST_PATTERN_DAYS: Final = 8
LEAST_PATTERN_SHARE: Final = 0.01
# Automations depend on the old patterns, so new ones must fit the days this much better.
WORTH_REGROUPING: Final = 0.85
# Shared days, as a share of the days in either pattern.
LEAST_OVERLAP: Final = 0.3


@dataclass(frozen=True)
class TrainingDays:
    dates: NDArray[np.datetime64]  # (days,)
    power_w: Floats  # (days, 288), not negative
    step_h: Floats  # (days,)


def learn_patterns(
    days: TrainingDays,
    previous: PatternModel | None,
    count: int | None,
    method: PatternMethod,
    progress: Callable[[float], None],
) -> PatternModel:
    """Group days into `count` patterns, or as many as their number supports."""
    total = len(days.dates)
    count = count or bisect(DAYS_FOR_PATTERNS, total)
    least_days = max(LEAST_PATTERN_DAYS, round(LEAST_PATTERN_SHARE * total))
    least_days = max(1, min(least_days, total // (2 * count)))
    mixtures = fit_mixtures(days.power_w, days.step_h, method, lambda share: progress(0.8 * share))
    curves_w = mixtures.curves_w()
    curves = Curves(curves_w, np.log(curves_w))
    if method == "paper":
        labels = members = paper_groups(mixtures, count)
    else:
        labels = _default_groups(curves, previous, count, least_days)
        members = np.where(
            labels == ASIDE, curves.to(curves.centres(labels)).argmin(axis=1), labels
        )
    centres = curves.centres(labels)

    inherited = _inherited(previous, days, members, mixtures, method) if previous else {}
    patterns = _describe(days, labels, members, centres, inherited, previous)
    by_id = np.argsort([pattern.id for pattern in patterns])
    patterns = [patterns[label] for label in by_id]
    progress(1)
    return PatternModel(
        method=method,
        dates=(days.dates.min().item(), days.dates.max().item()),
        patterns=patterns,
        merges=merge_groups(centres.take(by_id), [pattern.days for pattern in patterns]),
        next_id=max(patterns[-1].id + 1, previous.next_id if previous else 0),
    )


def _default_groups(
    curves: Curves, previous: PatternModel | None, count: int, least_days: int
) -> Ints:
    fresh = settle(curves, ward_groups(curves, count, least_days), count, least_days)
    if previous is None or previous.method == "paper" or len(previous.patterns) > count:
        return fresh
    old_centres = Curves(
        np.array([pattern.fitted_w for pattern in previous.patterns]),
        np.array([pattern.fitted_log_w for pattern in previous.patterns]),
    )
    carried_on = carry_on(curves, old_centres, count, least_days)
    regroup = scatter_kwh(curves, fresh) < WORTH_REGROUPING * scatter_kwh(curves, carried_on)
    return fresh if regroup or fresh.max() > carried_on.max() else carried_on


def _inherited(
    previous: PatternModel,
    days: TrainingDays,
    members: Ints,
    mixtures: Mixtures,
    method: PatternMethod,
) -> dict[int, Pattern]:
    """Return the old pattern behind each new label that has one."""
    if previous.method != method:
        mixtures = fit_mixtures(days.power_w, days.step_h, previous.method)
    # Only the days that made the old patterns vote, or a new habit could outvote an old one.
    first, last = np.array(previous.dates, "datetime64[D]")
    voters = np.flatnonzero((first <= days.dates) & (days.dates <= last))
    if not len(voters):
        voters = np.arange(len(members))
    old_labels = rank_patterns(previous, mixtures.take(voters))[0][:, 0]
    survivors = surviving_patterns(old_labels, members[voters])
    return {new: previous.patterns[old] for new, old in survivors.items()}


def _describe(
    days: TrainingDays,
    labels: Ints,
    members: Ints,
    centres: Curves,
    inherited: dict[int, Pattern],
    previous: PatternModel | None,
) -> list[Pattern]:
    """Return a pattern for each label. `members` also places the days that were set aside."""
    quarters_w = coarsen(days.power_w, QUARTERS_PER_DAY).astype(np.float64)
    groups_w = [quarters_w[labels == label] for label in range(len(centres))]
    hourly_w = coarsen(np.array([group_w.mean(axis=0) for group_w in groups_w]), 24)
    sizes = np.bincount(members)

    ids = {label: old.id for label, old in inherited.items()}
    newcomers = [label for label in np.argsort(daily_kwh(hourly_w)).tolist() if label not in ids]
    ids |= {label: new for new, label in enumerate(newcomers, previous.next_id if previous else 1)}

    names = {
        label: (old.name, old.named_for_w)
        for label, old in inherited.items()
        if not has_outgrown(hourly_w[label], np.array(old.named_for_w))
    }
    typical_kwh = float(np.median(daily_kwh(quarters_w)))
    # The commonest patterns choose first, and so get the shortest names.
    for label in np.argsort(-sizes, kind="stable").tolist():
        if label not in names:
            taken = [name for name, _ in names.values()]
            name = name_pattern(hourly_w[label], typical_kwh, taken)
            names[label] = name, hourly_w[label].round(1).tolist()

    weekdays = (days.dates.astype(np.intp) + 3) % 7  # 1970 began on a Thursday
    months = days.dates.astype("datetime64[M]").astype(np.intp) % 12
    return [
        Pattern(
            id=ids[label],
            name=names[label][0],
            days=int(sizes[label]),
            mean_w=group_w.mean(axis=0).round(1).tolist(),
            spread_w=group_w.std(axis=0).round(1).tolist(),
            weekdays=usual_weekdays(members == label, weekdays),
            season=usual_season(members == label, months),
            fitted_w=np.maximum(centres.power_w[label].round(2), 0.01).tolist(),
            fitted_log_w=centres.logs[label].round(4).tolist(),
            named_for_w=names[label][1],
        )
        for label, group_w in enumerate(groups_w)
    ]


def surviving_patterns(old_labels: Ints, new_labels: Ints) -> dict[int, int]:
    """Map new groups to the old ones that hold much the same days, each old one at most once."""
    # A first training has no use for this slow import.
    from scipy.optimize import linear_sum_assignment

    shared = np.zeros((new_labels.max() + 1, old_labels.max() + 1))
    np.add.at(shared, (new_labels, old_labels), 1)
    either = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
    shared[shared < LEAST_OVERLAP * either] = 0
    pairs = zip(*linear_sum_assignment(shared, maximize=True), strict=True)
    return {int(new): int(old) for new, old in pairs if shared[new, old]}
