"""The demand model as plain JSON values. One that decodes cannot crash a forecast."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Final, Literal

from msgspec import Struct

Variable = Literal["temperature", "humidity", "wind"]
WEATHER: Final[tuple[Variable, ...]] = ("temperature", "humidity", "wind")
UNITS: Final = {"demand": "kWh a day", "temperature": "°C", "humidity": "%", "wind": "m/s"}
MAP_SIDE: Final = 6
WEEKDAYS: Final = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
# How long before a day begins its forecast is made. Times in between are interpolated.
HORIZONS_H: Final = (0, 6, 12, 24, 48)
# The shares of days below each of a horizon's `errors`.
ERROR_SHARES: Final = (0.005, 0.02, *(twentieth / 20 for twentieth in range(1, 20)), 0.98, 0.995)
RANGE_SHARES: Final = (0.1, 0.9)
# The standard deviation of a forecast's error in a day's mean temperature.
WEATHER_ERROR_C: Final = 1.5

LEVEL: Final = "Recent level"
CALENDAR: Final = "Day of the week"
# Each signal for the day's total, and the term of the forecast that it is shown under.
TOTAL_SIGNALS: Final = {
    **dict.fromkeys(
        ["last_day", "last_day_capped", "last_day_shortfall", "day_before", "short_median"],
        "Last few days",
    ),
    **dict.fromkeys(["median", "long_mean"], LEVEL),
    "similar_days": "What followed similar days",
    "empty": "Empty house",
    **dict.fromkeys(
        [
            "last_hour",
            "last_hours_capped",
            "late_hours_capped",
            "middle_hours",
            "early_hours_capped",
        ],
        "Latest hours",
    ),
    **dict.fromkeys(["base_load", "late_base_load"], "Base load"),
    **dict.fromkeys(
        ["same_weekday", "same_part_of_week", "last_day_part_of_week", *WEEKDAYS, "holiday"],
        CALENDAR,
    ),
}
SHAPE_SIGNALS: Final = (
    "last_days_capped",
    "last_days_repeating",
    "short",
    "short_smoothed",
    "long",
    "neighbours",
    "neighbours_spread",
    "base_load",
    "last_hour",
    "last_hour_lasting",
    "same_weekday_capped",
    "same_weekday_smoothed",
    "same_part_of_week",
    "similar_days",
    "similar_days_smoothed",
)
TODAY_SIGNALS: Final = ("last_hour", "last_hours", "so_far")

MAX_KWH: Final = 1e7
MAX_WEIGHT: Final = 50.0
MAX_ERROR: Final = 1e3
MAX_WEATHER: Final = 1e3
MAX_TERMS: Final = 12


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _numbers(name: str, values: Iterable[float], count: int, largest: float) -> None:
    sizes = [abs(value) for value in values]
    _require(len(sizes) == count, f"{name} must hold {count} numbers")
    _require(all(size <= largest for size in sizes), f"{name} must lie within ±{largest:g}")


def _rising(name: str, values: Sequence[float], step: float = 0) -> None:
    _require(all(b - a >= step for a, b in pairwise(values)), f"{name} must rise")


def _weights(name: str, weights: dict[str, float], signals: Iterable[str]) -> None:
    _require(set(weights) == set(signals), f"{name} must weigh the signals of this version")
    _numbers(name, weights.values(), len(weights), MAX_WEIGHT)


class Part(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class DemandMap(Part, frozen=True, kw_only=True):
    """The 6×6 hexagonal map, row by row; odd rows lie half a node to the right.

    Keys are `demand` and whichever weather the home has, in `UNITS`.
    """

    planes: dict[str, list[float]]
    clusters: list[int]  # of each node, 0 having the lowest demand
    cluster_averages: dict[str, list[float]]

    def __post_init__(self) -> None:
        _require("demand" in self.planes, "planes must include demand")
        _require(set(self.planes) <= set(UNITS), "planes holds an unknown variable")
        _require(set(self.planes) == set(self.cluster_averages), "cluster_averages lacks a plane")
        _numbers("clusters", self.clusters, MAP_SIDE**2, MAX_TERMS)
        count = max(self.clusters) + 1
        _require(set(self.clusters) == set(range(count)), "clusters must be numbered from 0")
        for name, plane in self.planes.items():
            largest = MAX_KWH if name == "demand" else MAX_WEATHER
            _numbers(f"planes.{name}", plane, MAP_SIDE**2, largest)
            _numbers(f"cluster_averages.{name}", self.cluster_averages[name], count, largest)


class WeatherRules(Part, frozen=True, kw_only=True):
    """A rule for each term: "if `variable` is `term`, use changes by `effect` of a usual day".

    Terms are triangles that peak at their centre and end at the next. The outer two stay at 1.
    """

    variable: Variable
    terms: list[str]
    centres: list[float]
    effects: list[float]

    def __post_init__(self) -> None:
        _require(2 <= len(self.terms) <= MAX_TERMS, f"terms must hold 2 to {MAX_TERMS} names")
        _require(
            all(term.isprintable() and len(term) <= 40 for term in self.terms),
            "terms must be short plain text",
        )
        _numbers("centres", self.centres, len(self.terms), MAX_WEATHER)
        _rising("centres", self.centres, 0.05)
        _numbers("effects", self.effects, len(self.terms), MAX_WEIGHT)


class Horizon(Part, frozen=True, kw_only=True):
    """Weights for forecasts made `ahead_h` before their day, and how those erred."""

    ahead_h: int
    total_weights: dict[str, float]
    shape_weights: dict[str, float]
    errors: list[float]  # actual minus forecast, in widths, at `ERROR_SHARES`

    def __post_init__(self) -> None:
        _weights("total_weights", self.total_weights, TOTAL_SIGNALS)
        _weights("shape_weights", self.shape_weights, SHAPE_SIGNALS)
        _numbers("errors", self.errors, len(ERROR_SHARES), MAX_ERROR)
        _rising("errors", self.errors)


class ForecastModel(Part, frozen=True, kw_only=True):
    """With `mamdani`, the paper's rules give the total: one for each cluster of the map."""

    days: int  # that it learned from
    # A starter's kWh are those of an imagined home that uses `typical_kwh`, and get rescaled.
    scales_to_home: bool
    typical_kwh: float
    class_edges_kwh: list[float]
    map: DemandMap
    mamdani: bool
    rules: list[WeatherRules]  # in the order of `WEATHER`
    horizons: list[Horizon]
    today_gains: dict[str, list[float]]  # for each of the next 24 hours

    def __post_init__(self) -> None:
        _require(0 <= self.days <= 10**9, "days must be a count")
        _require(0 < self.typical_kwh <= MAX_KWH, "typical_kwh must be positive")
        _require(self.typical_kwh >= 1e-4, "typical_kwh is too small")
        _numbers("class_edges_kwh", self.class_edges_kwh, 3, MAX_KWH)
        _rising("class_edges_kwh", self.class_edges_kwh)
        _require(
            tuple(rules.variable for rules in self.rules) == WEATHER,
            f"rules must cover {', '.join(WEATHER)}",
        )
        _require(
            tuple(horizon.ahead_h for horizon in self.horizons) == HORIZONS_H,
            f"horizons must be {HORIZONS_H} hours ahead",
        )
        _require(set(self.today_gains) == set(TODAY_SIGNALS), "today_gains has other signals")
        for name, gains in self.today_gains.items():
            _numbers(f"today_gains.{name}", gains, 24, MAX_WEIGHT)
