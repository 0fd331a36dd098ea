"""Day patterns as a model file holds them: averages over many days, and never a day itself."""

import datetime
from typing import Final, Literal

import msgspec

from dayshape.records.readings import SLOTS_PER_DAY

PatternMethod = Literal["default", "paper"]

MAX_PATTERNS: Final = 32
QUARTERS_PER_DAY: Final = 96
WEEKDAYS: Final = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MAX_POWER_W: Final = 1e10
_MAX_COUNT: Final = 10**6


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def _require_values(name: str, values: list[float], length: int, low: float, high: float) -> None:
    _require(
        len(values) == length and all(low <= value <= high for value in values),
        f"{name} must be {length} numbers from {low:g} to {high:g}",
    )


class Pattern(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    id: int
    name: str
    days: int  # training days that match it
    mean_w: list[float]  # measured power by quarter-hour from local midnight
    spread_w: list[float]  # its standard deviation between days
    weekdays: list[str]  # those on which it is markedly more common; empty if none is
    season: str | None  # likewise a run of months, such as "November to February"
    fitted_w: list[float]  # the mean of the days' fitted curves, by 5-minute slot
    fitted_log_w: list[float]  # the mean of their logarithms, after the model's lift
    named_for_w: list[float] | msgspec.UnsetType = msgspec.UNSET  # in format 1 files; not used

    def __post_init__(self) -> None:
        _require(0 <= self.id <= _MAX_COUNT, f"a pattern's id must be from 0 to {_MAX_COUNT}")
        _require(1 <= self.days <= _MAX_COUNT, f"a pattern must have 1 to {_MAX_COUNT} days")
        _require(
            all(
                0 < len(text) <= 80 and text.isprintable()
                for text in (self.name, self.season or "-")
            ),
            "a pattern's name and season must be 1 to 80 printable characters",
        )
        _require(
            len(self.weekdays) <= len(WEEKDAYS) and set(self.weekdays) <= set(WEEKDAYS),
            "weekdays must be English names of days",
        )
        _require_values("mean_w", self.mean_w, QUARTERS_PER_DAY, 0, MAX_POWER_W)
        _require_values("spread_w", self.spread_w, QUARTERS_PER_DAY, 0, MAX_POWER_W)
        _require_values("fitted_w", self.fitted_w, SLOTS_PER_DAY, 1e-4, MAX_POWER_W)
        _require_values("fitted_log_w", self.fitted_log_w, SLOTS_PER_DAY, -25, 25)

    @property
    def energy_kwh(self) -> float:
        return sum(self.mean_w) / 4 / 1000


class Merge(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """A row of a SciPy linkage. Of n patterns, node i < n is `patterns[i]` and n + i is merge i."""

    left: int
    right: int
    height: float  # Ward's distance, in √kWh


class PatternModel(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    method: PatternMethod
    dates: tuple[datetime.date, datetime.date]  # the first and last day that it was trained on
    patterns: list[Pattern]
    merges: list[Merge]  # the top of the dendrogram, whose leaves are the patterns
    next_id: int  # an id that has gone is never given to another pattern
    # Set if the patterns come from many homes, each scaled to this mean power.
    reference_w: float | None
    # How days are compared: what is added to power before its logarithm is taken, and the
    # measured hours' share in a day's curve, beside its mixture's.
    lift_w: float = 0
    measured_share: float = 0

    def __post_init__(self) -> None:
        count = len(self.patterns)
        ids = {pattern.id for pattern in self.patterns}
        _require(1 <= count <= MAX_PATTERNS, f"there must be 1 to {MAX_PATTERNS} patterns")
        _require(
            len(ids) == len({pattern.name for pattern in self.patterns}) == count,
            "each pattern needs an id and a name of its own",
        )
        _require(max(ids) < self.next_id <= _MAX_COUNT, "next_id must be above every id")
        _require(
            self.reference_w is None or 1 <= self.reference_w <= MAX_POWER_W,
            "reference_w must be at least 1",
        )
        _require(0 <= self.lift_w <= MAX_POWER_W, "lift_w must not be negative")
        _require(0 <= self.measured_share <= 0.9, "measured_share must be from 0 to 0.9")
        _require_values("heights", [merge.height for merge in self.merges], count - 1, 0, 1e12)
        unmerged = set(range(count))
        for node, merge in enumerate(self.merges, count):
            pair = {merge.left, merge.right}
            _require(len(pair & unmerged) == 2, "merges must form one tree over the patterns")
            unmerged = unmerged - pair | {node}
