"""Day patterns as a model file holds them: averages over many days, and never a day itself.

The bounds make any model that decodes safe to compute with.
"""

import datetime
from typing import Annotated, Final, Literal, get_args

from msgspec import UNSET, Meta, Struct, UnsetType

from dayshape.records.readings import SLOTS_PER_DAY

Method = Literal["default", "paper"]
Weekday = Literal["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]

MAX_PATTERNS: Final = 32
QUARTERS_PER_DAY: Final = 96
WEEKDAYS: Final[tuple[Weekday, ...]] = get_args(Weekday)
MAX_POWER_W: Final = 1e10

_Id = Annotated[int, Meta(ge=0, le=10**6)]
_Words = Annotated[str, Meta(min_length=1, max_length=80)]
_PowerW = Annotated[float, Meta(ge=0, le=MAX_POWER_W)]
_BY_QUARTER: Final = Meta(min_length=QUARTERS_PER_DAY, max_length=QUARTERS_PER_DAY)
_BY_SLOT: Final = Meta(min_length=SLOTS_PER_DAY, max_length=SLOTS_PER_DAY)


class Pattern(Struct, kw_only=True, forbid_unknown_fields=True):
    id: _Id
    name: _Words
    days: Annotated[int, Meta(ge=1, le=10**6)]  # training days that match it
    mean_w: Annotated[list[_PowerW], _BY_QUARTER]  # as measured, from local midnight
    spread_w: Annotated[list[_PowerW], _BY_QUARTER]  # its standard deviation between days
    # Those on which it is markedly more common, and likewise a run of months: "May to July".
    weekdays: Annotated[list[Weekday], Meta(max_length=7)]
    season: _Words | None
    # The mean of the days' fitted curves, and of their logarithms after the model's lift.
    fitted_w: Annotated[list[Annotated[float, Meta(ge=1e-4, le=MAX_POWER_W)]], _BY_SLOT]
    fitted_log_w: Annotated[list[Annotated[float, Meta(ge=-25, le=25)]], _BY_SLOT]
    named_for_w: list[float] | UnsetType = UNSET  # in format 1 files; not used

    def __post_init__(self) -> None:
        if not f"{self.name} {self.season}".isprintable():
            raise ValueError("a pattern's name and season must be printable characters")

    @property
    def energy_kwh(self) -> float:
        return sum(self.mean_w) / 4 / 1000


class Merge(Struct, kw_only=True, forbid_unknown_fields=True):
    """A row of a SciPy linkage. Of n patterns, node i < n is `patterns[i]` and n + i is merge i."""

    left: int
    right: int
    height: Annotated[float, Meta(ge=0, le=1e12)]  # Ward's distance, in √kWh


class PatternModel(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    method: Method
    dates: tuple[datetime.date, datetime.date]  # the first and last day that it was trained on
    patterns: list[Pattern]
    merges: list[Merge]  # the top of the dendrogram, whose leaves are the patterns
    next_id: _Id  # an id that has gone is never given to another pattern
    # Set if the patterns come from many homes, each scaled to this mean power.
    reference_w: Annotated[float, Meta(ge=1, le=MAX_POWER_W)] | None
    # How days are compared: what is added to power before its logarithm is taken, and the
    # measured hours' share in a day's curve, beside its mixture's.
    lift_w: _PowerW = 0
    measured_share: Annotated[float, Meta(ge=0, le=0.9)] = 0

    def __post_init__(self) -> None:
        count, ids = len(self.patterns), {pattern.id for pattern in self.patterns}
        if not 1 <= count <= MAX_PATTERNS:
            raise ValueError(f"there must be 1 to {MAX_PATTERNS} patterns")
        if not len(ids) == len({pattern.name for pattern in self.patterns}) == count:
            raise ValueError("each pattern needs an id and a name of its own")
        if max(ids) >= self.next_id:
            raise ValueError("next_id must be above every id")
        # Every node but the root is merged once, and only after it was made.
        pairs = [(merge.left, merge.right) for merge in self.merges]
        is_in_order = all(max(pair) < node for node, pair in enumerate(pairs, count))
        merged = sorted(node for pair in pairs for node in pair)
        if not is_in_order or merged != list(range(2 * count - 2)):
            raise ValueError("merges must form one tree over the patterns")
