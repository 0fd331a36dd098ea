"""The forecast's model as plain JSON values. One that decodes cannot crash a forecast."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Final, Literal, Self

from msgspec import Struct
from msgspec.structs import replace

if TYPE_CHECKING:
    from dayshape.arrays import Floats

Variable = Literal["temperature", "humidity", "wind", "sunshine"]
WEATHER: Final[tuple[Variable, ...]] = ("temperature", "humidity", "wind", "sunshine")
TEMPERATURE: Final = WEATHER.index("temperature")
SUN: Final = WEATHER.index("sunshine")
UNITS: Final = {
    "demand": "kWh a day",
    "temperature": "°C",
    "humidity": "%",
    "wind": "m/s",
    "sunshine": "W/m²",
}
MAP_SIDE: Final = 6
WEEKDAYS: Final = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
# The shares of days below each of a total's quantiles, and of hours below each of an hour's.
ERROR_SHARES: Final = (0.005, 0.02, *(twentieth / 20 for twentieth in range(1, 20)), 0.98, 0.995)
HOURLY_SHARES: Final = tuple(tenth / 10 for tenth in range(1, 10))
RANGE_SHARES: Final = (0.1, 0.9)

MAX_KWH: Final = 1e7
MAX_WEIGHT: Final = 50.0
MAX_ERROR: Final = 1e3
MAX_WEATHER: Final = 1e4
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


class Stored(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class DemandMap(Stored, frozen=True, kw_only=True):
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


class WeatherRules(Stored, frozen=True, kw_only=True):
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


class Horizon(Stored, frozen=True, kw_only=True):
    """The weight of each feature in forecasts made `ahead_h` before their day."""

    ahead_h: int
    weights: dict[str, float]

    def __post_init__(self) -> None:
        _require(0 <= self.ahead_h <= 240, "ahead_h must be 0 to 240")
        _numbers("weights", self.weights.values(), len(self.weights), MAX_WEIGHT)


class Layer(Stored, frozen=True, kw_only=True, dict=True):
    """A row of `outputs` weights for each input and then the bias, as little-endian float16."""

    outputs: int
    values: bytes

    @cached_property
    def matrix(self) -> "Floats":
        import numpy as np  # whoever only passes models on needs no numpy

        return np.frombuffer(self.values, "<f2").astype(np.float32).reshape(-1, self.outputs)


class Network(Stored, frozen=True, kw_only=True):
    """What is learned across homes and never refitted on one."""

    members: list[dict[str, Layer]]
    today_gains: list[list[float]]  # for each of the next 24 hours, a weight for each recent miss


class ForecastModel(Stored, frozen=True, kw_only=True):
    """With `mamdani`, the paper's rules give the total: one for each cluster of the map."""

    days: int  # that it learned from
    # A starter's kWh are those of an imagined home that uses `typical_kwh`, and get rescaled.
    scales_to_home: bool
    typical_kwh: float
    class_edges_kwh: list[float]
    map: DemandMap
    mamdani: bool
    rules: list[WeatherRules]  # in the order of `WEATHER`
    errors: list[float]  # actual minus the home's own forecast, in widths, at `ERROR_SHARES`
    features: str  # names how the features were computed when the weights were fitted
    horizons: list[Horizon]
    network: Network | None = None  # only the built-in starter stores it

    def __post_init__(self) -> None:
        _require(0 <= self.days <= 10**9, "days must be a count")
        _require(1e-4 <= self.typical_kwh <= MAX_KWH, "typical_kwh must be positive")
        _numbers("class_edges_kwh", self.class_edges_kwh, 3, MAX_KWH)
        _rising("class_edges_kwh", self.class_edges_kwh)
        _require(
            tuple(rules.variable for rules in self.rules) == WEATHER[: len(self.rules)],
            f"rules must be in the order {', '.join(WEATHER)}",
        )
        _numbers("errors", self.errors, len(ERROR_SHARES), MAX_ERROR)
        _rising("errors", self.errors)
        _require(len(self.horizons) <= MAX_TERMS, f"horizons must be at most {MAX_TERMS}")
        _rising("horizons", [horizon.ahead_h for horizon in self.horizons], 1)

    def with_starter(self, starter: Self) -> Self:
        """Complete a stored model with the built-in starter's network, and any rules that it lacks.

        Weights that were fitted to other features would mean something else now, so the starter's
        serve until the next training. Classes and rules are in plain units, and stay.
        """
        is_current = self.features == starter.features and self.horizons
        return replace(
            self,
            rules=self.rules + starter.rules[len(self.rules) :],
            features=starter.features,
            horizons=self.horizons if is_current else starter.horizons,
            network=starter.network,
        )

    @property
    def across_homes(self) -> Network:
        if self.network is None:
            raise ValueError("a stored model has no network: complete it with `with_starter`")
        return self.network

    def to_store(self) -> Self:
        return replace(self, network=None)
