"""From days to a model of their patterns: how many there are, and which are the old ones."""

from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

import numpy as np

from dayshape.arrays import Ints, daily_kwh
from dayshape.patterns import clustering, naming
from dayshape.patterns.clustering import ASIDE, carry_on, group_means, scatter_kwh, settle
from dayshape.patterns.divergence import Curves, rank_patterns
from dayshape.patterns.mixture import Mixtures, fit_mixtures
from dayshape.patterns.model import Method, Pattern, PatternModel
from dayshape.patterns.naming import Name, TrainingDays, curve_differences, usual_season

# The days from which there can be 1, 2, ... 8 patterns. The last allows for a year with gaps.
DAYS_FOR_PATTERNS: Final = (0, 14, 35, 70, 120, 170, 230, 300)
LEAST_PATTERN_DAYS: Final = 8
LEAST_PATTERN_SHARE: Final = 0.01
# In multiples of the home's mean power. Without it, a few watts in a quiet night part days as
# much as a hundred in the evening do.
LIFT: Final = 2
# A mixture forgives a kettle that is late, but also smooths away a timer that never is.
MEASURED_SHARE: Final = 0.5
# The area between two patterns' mean days, as a share of their energy, below which they are twins.
LEAST_DIFFERENCE: Final = 0.3
SIZE_WEIGHT: Final = 1.5
# A difference that goes with the week or the weather is no accident, and counts for more.
EXPLAINED_WEIGHT: Final = 1.5
# Automations depend on the old patterns. So they may come closer than new ones, and others
# replace them only by fitting the days this much better.
LEAST_OLD_DIFFERENCE: Final = 0.24
WORTH_REGROUPING: Final = 0.85
# A pattern is an old one if they share this much of the days that are in either.
LEAST_OVERLAP: Final = 0.3


def learn_patterns(
    days: TrainingDays,
    previous: PatternModel | None,
    count: int | None,
    method: Method,
    progress: Callable[[float], None] = lambda _share: None,
) -> PatternModel:
    """Group days into `count` patterns, or else into as many as really differ.

    Those that `previous` also had keep their ids and names.
    """
    mixtures = fit_mixtures(days.power_w, days.step_h, method, lambda done: progress(0.8 * done))
    lift_w, share = (0, 0) if method == "paper" else (_lift_w(days, previous), MEASURED_SHARE)
    curves = Curves.of(mixtures.curves_w(share), lift_w)
    grouping = _Grouping(days, curves, previous, _old_labels(previous, days, mixtures, method))
    most = count or bisect(DAYS_FOR_PATTERNS, len(curves))
    if method == "paper":
        labels = clustering.paper_groups(mixtures, most)
    else:
        labels = grouping.default_groups(most, lift_w, is_chosen=count is not None)

    patterns = grouping.describe(labels)
    by_id = np.argsort([pattern.id for pattern in patterns])
    patterns, centres = [patterns[n] for n in by_id], group_means(curves, labels).take(by_id)
    return PatternModel(
        method=method,
        dates=(days.dates.min().item(), days.dates.max().item()),
        patterns=patterns,
        merges=clustering.merge_groups(centres, [pattern.days for pattern in patterns]),
        next_id=max(patterns[-1].id + 1, previous.next_id if previous else 0),
        reference_w=None,
        lift_w=lift_w,
        measured_share=share,
    )


def _lift_w(days: TrainingDays, previous: PatternModel | None) -> float:
    """Return the old lift while it still suits the home, since a new one moves days."""
    lift_w = round(LIFT * float(np.median(days.power_w.mean(axis=1))), 1)
    return previous.lift_w if previous and lift_w / 1.5 < previous.lift_w < lift_w * 1.5 else lift_w


def _old_labels(
    previous: PatternModel | None, days: TrainingDays, mixtures: Mixtures, method: Method
) -> Ints:
    """Return the position of each day's old pattern, or ASIDE if the day has no vote on ids."""
    labels = np.full(len(mixtures), ASIDE)
    if previous is None:
        return labels
    if previous.method != method:
        mixtures = fit_mixtures(days.power_w, days.step_h, previous.method)
    # Only the days that made the old patterns vote, or a new habit could outvote an old one.
    first, last = np.array(previous.dates, "datetime64[D]")
    voters = np.flatnonzero((first <= days.dates) & (days.dates <= last))
    if not len(voters):
        voters = np.arange(len(labels))
    labels[voters] = rank_patterns(previous, mixtures.take(voters))[0][:, 0]
    return labels


@dataclass(frozen=True)
class _Grouping:
    """The days to be grouped, and what the model before made of them."""

    days: TrainingDays
    curves: Curves
    previous: PatternModel | None
    old_labels: Ints

    def default_groups(self, most: int, lift_w: float, *, is_chosen: bool) -> Ints:
        """Return `most` groups if that number was chosen, and otherwise leave out the twins."""
        curves, previous = self.curves, self.previous
        least_days = max(LEAST_PATTERN_DAYS, round(LEAST_PATTERN_SHARE * len(curves)))
        least_days = max(1, min(least_days, len(curves) // (2 * most)))
        fresh = settle(curves, clustering.ward_groups(curves, most, least_days), most, least_days)
        if not is_chosen:
            fresh = self._without_twins(fresh, least_days, LEAST_DIFFERENCE)
        if previous is None or previous.method == "paper" or len(previous.patterns) > most:
            return fresh

        old_w = np.array([pattern.fitted_w for pattern in previous.patterns])
        old_logs = np.array([pattern.fitted_log_w for pattern in previous.patterns])
        old = Curves(old_w, old_logs if lift_w == previous.lift_w else np.log(old_w + lift_w))
        carried = carry_on(curves, old, most if is_chosen else len(old), least_days)
        if not is_chosen:
            carried = self._without_twins(carried, least_days, LEAST_OLD_DIFFERENCE)
            if fresh.max() > carried.max() == len(old) - 1:
                grown = carry_on(curves, old, len(old) + 1, least_days)
                carried = carried if self._twins(grown, LEAST_OLD_DIFFERENCE, 1) else grown
        regroup = scatter_kwh(curves, fresh) < WORTH_REGROUPING * scatter_kwh(curves, carried)
        return fresh if regroup or (is_chosen and fresh.max() > carried.max()) else carried

    def _without_twins(self, labels: Ints, least_days: int, least_difference: float) -> Ints:
        while twins := self._twins(labels, least_difference):
            merged = np.where(labels == twins[0], twins[1], labels)
            labels = settle(self.curves, merged, 1, least_days)
        return labels

    def _twins(
        self, labels: Ints, least_difference: float, newcomers: int = 0
    ) -> tuple[int, int] | None:
        """Return the most alike two groups that look the same or would be called the same.

        The last `newcomers` groups are held to the standard for new ones.
        """
        names, means_w = self._names(labels), self.days.means_w(labels)
        # Days that are busy at the same time must differ in size: a later dinner is no new pattern.
        times = np.array([name.time for name in names])
        in_size = SIZE_WEIGHT * curve_differences(means_w.mean(axis=1, keepdims=True))
        differences = np.minimum(
            curve_differences(means_w), np.where(times[:, None] == times, in_size, np.inf)
        )
        occasions = np.array([name.occasion.replace("weekday", "day") for name in names])
        differences *= np.where(occasions[:, None] == occasions, 1, EXPLAINED_WEIGHT)
        least = np.full(len(names), least_difference)
        least[len(least) - newcomers :] = LEAST_DIFFERENCE
        nearest = differences.min(axis=1)
        alike = (nearest < least) | [name.is_comparative for name in names]
        if len(names) == 1 or not alike.any():
            return None
        label = int(np.where(alike, nearest, np.inf).argmin())
        return label, int(differences[label].argmin())

    def _members(self, labels: Ints) -> Ints:
        """Also place the days that were set aside."""
        nearest = clustering.to_groups(self.curves, labels).argmin(axis=1)
        return np.where(labels == ASIDE, nearest, labels)

    def _names(self, labels: Ints) -> list[Name]:
        old_names = {label: old.name for label, old in self._inherited(labels).items()}
        return naming.name_patterns(self.days, labels, old_names)

    def _inherited(self, labels: Ints) -> dict[int, Pattern]:
        """Return the old pattern behind each group that holds much the same days as one."""
        if self.previous is None:
            return {}
        # A first training has no use for this slow import.
        from scipy.optimize import linear_sum_assignment

        voters = self.old_labels != ASIDE
        shared = np.zeros((labels.max() + 1, len(self.previous.patterns)))
        np.add.at(shared, (self._members(labels)[voters], self.old_labels[voters]), 1)
        either = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
        shared[shared < LEAST_OVERLAP * either] = 0
        pairs = zip(*linear_sum_assignment(shared, maximize=True), strict=True)
        return {int(new): self.previous.patterns[old] for new, old in pairs if shared[new, old]}

    def describe(self, labels: Ints) -> list[Pattern]:
        """Return a pattern for each label."""
        members, centres, days = self._members(labels), group_means(self.curves, labels), self.days
        ids = {label: old.id for label, old in self._inherited(labels).items()}
        lightest_first = np.argsort(daily_kwh(self.days.means_w(labels))).tolist()
        newcomers = [label for label in lightest_first if label not in ids]
        first_id = self.previous.next_id if self.previous else 1
        ids |= {label: new for new, label in enumerate(newcomers, first_id)}
        return [
            Pattern(
                id=ids[label],
                name=str(name),
                days=int(np.sum(members == label)),
                mean_w=days.quarters_w[labels == label].mean(axis=0).round(1).tolist(),
                spread_w=days.quarters_w[labels == label].std(axis=0).round(1).tolist(),
                weekdays=naming.usual_weekdays(members == label, days.weekdays) * days.of_one_home,
                season=usual_season(members == label, days.months) if days.of_one_home else None,
                fitted_w=np.maximum(centres.power_w[label].round(2), 0.01).tolist(),
                fitted_log_w=centres.logs[label].round(5).tolist(),
            )
            for label, name in enumerate(self._names(labels))
        ]
