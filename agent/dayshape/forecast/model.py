"""The forecast's model as plain JSON values. One that decodes cannot crash a forecast."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Final, Literal, Self

from msgspec import Meta, Struct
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
MAX_TERMS: Final = 12


_Kwh = Annotated[float, Meta(ge=-MAX_KWH, le=MAX_KWH)]
_Weight = Annotated[float, Meta(ge=-MAX_WEIGHT, le=MAX_WEIGHT)]
_Error = Annotated[float, Meta(ge=-MAX_ERROR, le=MAX_ERROR)]
_Weather = Annotated[float, Meta(ge=-1e4, le=1e4)]
_Word = Annotated[str, Meta(max_length=40)]
_Cluster = Annotated[int, Meta(ge=0, le=MAX_TERMS)]


def _exactly(count: int) -> Meta:
    return Meta(min_length=count, max_length=count)


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _rising(name: str, values: Sequence[float], step: float = 0) -> None:
    _require(all(b - a >= step for a, b in pairwise(values)), f"{name} must rise")


class Stored(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class DemandMap(Stored, frozen=True, kw_only=True):
    """The 6×6 hexagonal map, row by row; odd rows lie half a node to the right.

    Keys are `demand` and whichever weather the home has, in `UNITS`.
    """

    planes: dict[str, Annotated[list[_Kwh], _exactly(MAP_SIDE**2)]]
    clusters: Annotated[list[_Cluster], _exactly(MAP_SIDE**2)]  # 0 has the lowest demand
    cluster_averages: dict[str, list[_Kwh]]

    def __post_init__(self) -> None:
        _require("demand" in self.planes, "planes must include demand")
        _require(set(self.planes) <= set(UNITS), "planes holds an unknown variable")
        _require(set(self.planes) == set(self.cluster_averages), "cluster_averages lacks a plane")
        count = max(self.clusters) + 1
        _require(set(self.clusters) == set(range(count)), "clusters must be numbered from 0")
        counts = set(map(len, self.cluster_averages.values()))
        _require(counts == {count}, "cluster_averages must hold a number for each cluster")


class WeatherRules(Stored, frozen=True, kw_only=True):
    """A rule for each term: "if `variable` is `term`, use changes by `effect` of a usual day".

    Terms are triangles that peak at their centre and end at the next. The outer two stay at 1.
    """

    variable: Variable
    terms: Annotated[list[_Word], Meta(min_length=2, max_length=MAX_TERMS)]
    centres: list[_Weather]
    effects: list[_Weight]

    def __post_init__(self) -> None:
        _require("".join(self.terms).isprintable(), "terms must be plain text")
        lengths = {len(self.terms), len(self.centres), len(self.effects)}
        _require(len(lengths) == 1, "each term must have a centre and an effect")
        _rising("centres", self.centres, 0.05)


class Horizon(Stored, frozen=True, kw_only=True):
    """The weight of each feature in forecasts made `ahead_h` before their day."""

    ahead_h: Annotated[int, Meta(ge=0, le=240)]
    weights: dict[str, _Weight]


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

    days: Annotated[int, Meta(ge=0, le=10**9)]  # that it learned from
    # A starter's kWh are those of an imagined home that uses `typical_kwh`, and get rescaled.
    scales_to_home: bool
    typical_kwh: Annotated[float, Meta(ge=1e-4, le=MAX_KWH)]
    class_edges_kwh: Annotated[list[_Kwh], _exactly(3)]
    map: DemandMap
    mamdani: bool
    rules: list[WeatherRules]  # in the order of `WEATHER`
    # Actual minus the home's own forecast, in widths, at `ERROR_SHARES`.
    errors: Annotated[list[_Error], _exactly(len(ERROR_SHARES))]
    features: str  # names how the features were computed when the weights were fitted
    horizons: Annotated[list[Horizon], Meta(max_length=MAX_TERMS)]
    network: Network | None = None  # only the built-in starter stores it

    def __post_init__(self) -> None:
        _rising("class_edges_kwh", self.class_edges_kwh)
        _require(
            tuple(rules.variable for rules in self.rules) == WEATHER[: len(self.rules)],
            f"rules must be in the order {', '.join(WEATHER)}",
        )
        _rising("errors", self.errors)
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
