"""The rules of Jithish and Sankaran: one for each cluster of the map, with Mamdani inference.

Weather terms are Gaussians around the cluster averages, which unlike triangles leave no
weather without a rule. AND and implication are the minimum, and the output is the centroid.
"""

from typing import Final

import numpy as np
import skfuzzy

from dayshape.arrays import Floats
from dayshape.errors import UserError
from dayshape.forecast.classes import map_demand, ranks
from dayshape.forecast.model import SUN, UNITS, WEATHER, DemandMap
from dayshape.forecast.rules import Firing
from dayshape.forecast.series import HOURS
from dayshape.records.results import DEMAND_CLASSES

PAPER_DAYS: Final = 31
UNIVERSE_POINTS: Final = 201
FAINTEST: Final = 1e-9


class NoWeatherError(UserError):
    def __init__(self) -> None:
        super().__init__(
            "--method paper forecasts from the weather alone, and the last month of the history "
            "has none. Import or fetch some, or use the default method."
        )


def map_hours(hourly_kwh: Floats, weather: Floats) -> DemandMap:
    """Map the hours of some days, by the paper's weather: temperature, humidity and wind."""
    demand_map = map_demand(HOURS * hourly_kwh.ravel(), weather[:, :, :SUN].reshape(-1, SUN), None)
    if len(demand_map.planes) == 1:
        raise NoWeatherError
    return demand_map


def term_width(demand_map: DemandMap, variable: str) -> float:
    """Return the standard deviation of a variable's terms: that of its nodes in a cluster."""
    averages = np.array(demand_map.cluster_averages[variable])[demand_map.clusters]
    return max(float(np.std(demand_map.planes[variable] - averages)), 0.1)


def demand_terms(demand_map: DemandMap) -> tuple[Floats, Floats]:
    """Return a grid of daily kWh, and on it a triangle for each cluster."""
    centres = np.sort(demand_map.cluster_averages["demand"])
    half_width = max(np.ptp(centres) / max(len(centres) - 1, 1), 0.01)
    universe = np.linspace(centres[0] - half_width, centres[-1] + half_width, UNIVERSE_POINTS)
    return universe, np.stack(
        [
            skfuzzy.trimf(universe, [centre - half_width, centre, centre + half_width])
            for centre in demand_map.cluster_averages["demand"]
        ]
    )


def mamdani_texts(demand_map: DemandMap) -> list[str]:
    def clauses(variable: str) -> list[str]:
        averages = demand_map.cluster_averages[variable]
        return [
            f"{variable} is {DEMAND_CLASSES[rank]} (about {average:.1f} {UNITS[variable]})"
            for rank, average in zip(ranks(averages), averages, strict=True)
        ]

    conditions = [clauses(name) for name in WEATHER if name in demand_map.planes]
    return [
        f"If {' and '.join(each[n] for each in conditions) or 'nothing is known'}, {outcome}"
        for n, outcome in enumerate(clauses("demand"))
    ]


def infer(demand_map: DemandMap, weather: Floats) -> Firing:
    """Fire the rules on daily weather (n, variables). Unknown weather restricts no rule.

    Strengths are given as shares of their sum, and the rules' kWh are those shares of the centroid.
    """
    universe, triangles = demand_terms(demand_map)
    strength = np.ones((len(weather), len(triangles)))
    for name, values in zip(WEATHER, weather.T, strict=False):
        if name in demand_map.planes:
            averages = np.array(demand_map.cluster_averages[name])
            membership = skfuzzy.gaussmf(values[:, None], averages, term_width(demand_map, name))
            strength = np.fmin(strength, membership)
    strength = strength.clip(min=FAINTEST)
    shapes = np.minimum(strength[:, :, None], triangles).max(axis=1)
    total_kwh = np.array(
        [skfuzzy.defuzz(universe, shape / shape.max(), "centroid") for shape in shapes]
    )
    shares = strength / strength.sum(axis=1)[:, None]
    texts = mamdani_texts(demand_map)
    return Firing(lambda _, rule: texts[rule], shares, shares * total_kwh[:, None])
