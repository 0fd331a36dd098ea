"""The forecast's map, terms and rules. Only this file reads a `ForecastModel`."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np
import skfuzzy

from dayshape.arrays import Floats
from dayshape.forecast.classes import node_positions, ranks
from dayshape.forecast.model import UNITS, WEATHER, DemandMap, ForecastModel, WeatherRules
from dayshape.forecast.paper import demand_terms, mamdani_texts, term_width
from dayshape.forecast.rules import memberships, rule_texts
from dayshape.records.forecasts import DEMAND_CLASSES
from dayshape.report.patterns import colours
from dayshape.report.plot import Plot, Tick, round_ticks

CURVE_POINTS: Final = 121
FIT_TICKS: Final = (Tick(0, "0%"), Tick(0.5, "50%"), Tick(1, "100%"))


class MapNode(NamedTuple):
    x: float
    y: float
    value: float
    depth: float  # 0 at the plane's lowest value, 1 at its highest


class Plane(NamedTuple):
    name: str
    unit: str
    nodes: list[MapNode]
    averages: list[float]  # of each cluster


class Terms(NamedTuple):
    variable: str
    plot: Plot
    key: list[tuple[str, str]]  # each term's name and colour


class Rule(NamedTuple):
    text: str
    kwh: float


@dataclass(frozen=True)
class Workings:
    planes: list[Plane]
    clusters: list[int]  # of each node
    cluster_key: list[tuple[str, str]]  # each cluster's class and colour
    terms: list[Terms]
    rules: list[Rule]
    is_mamdani: bool
    knows_weather: bool
    typical_kwh: float
    is_borrowed: bool  # from other homes, and in the kWh of an imagined one


def workings(model: ForecastModel, weather: Container[str] = WEATHER) -> Workings:
    """`weather` names the variables that the home has readings or forecasts of."""
    demand_map = model.map
    centres_kwh = demand_map.cluster_averages["demand"]
    if model.mamdani:
        terms = [_cluster_terms(demand_map, name) for name in demand_map.planes]
        rules = list(map(Rule, mamdani_texts(demand_map), centres_kwh))
    else:
        # Rules on weather that the home does not get never apply.
        in_use = [rules for rules in model.rules if rules.variable in weather] or model.rules
        terms = [_weather_terms(rules) for rules in in_use]
        rules = [
            Rule(text, effect * model.typical_kwh)
            for rules in in_use
            for text, effect in zip(rule_texts(rules), rules.effects, strict=True)
        ]
    return Workings(
        planes=[_plane(demand_map, name) for name in demand_map.planes],
        clusters=demand_map.clusters,
        cluster_key=_class_key(centres_kwh),
        terms=terms,
        rules=rules,
        is_mamdani=model.mamdani,
        knows_weather=len(demand_map.planes) > 1,
        typical_kwh=model.typical_kwh,
        is_borrowed=model.scales_to_home,
    )


def _plane(demand_map: DemandMap, name: str) -> Plane:
    values = np.array(demand_map.planes[name])
    depths = (values - values.min()) / (np.ptp(values) or 1)
    rows = np.column_stack([node_positions(), values, depths]).round(3).tolist()
    return Plane(
        name, UNITS[name], [MapNode(*row) for row in rows], demand_map.cluster_averages[name]
    )


def _weather_terms(rules: WeatherRules) -> Terms:
    low, high = rules.centres[0], rules.centres[-1]
    margin = (high - low) / 5
    corners = np.array([low - margin, *rules.centres, high + margin])
    key = list(zip(rules.terms, colours(len(rules.terms)), strict=True))
    return _terms(rules.variable, corners, memberships(rules.centres, corners).T, key)


def _cluster_terms(demand_map: DemandMap, name: str) -> Terms:
    averages = np.array(demand_map.cluster_averages[name])
    if name == "demand":
        values, curves = demand_terms(demand_map)
    else:
        width = term_width(demand_map, name)
        values = np.linspace(averages.min() - 2 * width, averages.max() + 2 * width, CURVE_POINTS)
        curves = skfuzzy.gaussmf(values, averages[:, None], width)
    return _terms(name, values, curves[averages.argsort()], _class_key(sorted(averages)))


def _terms(variable: str, values: Floats, curves: Floats, key: list[tuple[str, str]]) -> Terms:
    low, high = float(values[0]), float(values[-1])
    x_ticks = [tick for tick in round_ticks(low, high, 6) if low <= tick.position <= high]
    description = f"How well each word fits the {variable}"
    plot = Plot(description, "how well the word fits", (low, high), x_ticks, FIT_TICKS)
    for curve, (_, colour) in zip(curves, key, strict=True):
        plot.band("spread", values, curve, colour=colour)
        plot.line("mean", values, curve, colour)
    return Terms(f"{variable}, {UNITS[variable]}", plot, key)


def _class_key(averages: list[float]) -> list[tuple[str, str]]:
    """Name each average by its rank, in the colour that the class has all over the page."""
    names = (DEMAND_CLASSES[rank] for rank in ranks(averages))
    return [(name, f"var(--{name})") for name in names]
