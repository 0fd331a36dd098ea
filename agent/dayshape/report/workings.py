"""The forecast's rules, and what their words mean, for the page and for `dayshape.Home`."""

from collections.abc import Container
from typing import Final, NamedTuple

import numpy as np
import skfuzzy

from dayshape.arrays import Floats
from dayshape.forecast.classes import ranks
from dayshape.forecast.model import WEATHER, ForecastModel, WeatherRules
from dayshape.forecast.paper import demand_terms, mamdani_texts, term_width
from dayshape.forecast.rules import memberships, rule_texts
from dayshape.records.results import DEMAND_CLASSES
from dayshape.report.plot import Plot, colours, round_ticks

CURVE_POINTS: Final = 121
FIT_TICKS: Final = {0: "0%", 0.5: "50%", 1: "100%"}


class Rule(NamedTuple):
    text: str
    kwh: float


class Terms(NamedTuple):
    """One variable's membership functions."""

    values: Floats
    curves: Floats  # (words, values)
    words: list[str]


def rules(model: ForecastModel, weather: Container[str] = WEATHER) -> list[Rule]:
    """`weather` names the variables that the home has readings or forecasts of."""
    if model.mamdani:
        return list(map(Rule, mamdani_texts(model.map), model.map.cluster_averages["demand"]))
    return [
        Rule(text, effect * model.typical_kwh)
        for each in _in_use(model, weather)
        for text, effect in zip(rule_texts(each), each.effects, strict=True)
    ]


def term_curves(model: ForecastModel, weather: Container[str] = WEATHER) -> dict[str, Terms]:
    """Return the terms that the rules rest on, by variable."""
    if model.mamdani:
        return {name: _cluster_terms(model, name) for name in model.map.planes}
    return {each.variable: _weather_terms(each) for each in _in_use(model, weather)}


def term_plot(variable: str, terms: Terms, mamdani: bool) -> tuple[Plot, list[tuple[str, str]]]:
    """Return a picture, and each word with its colour. A class has one all over the page."""
    low, high = terms.values[[0, -1]].tolist()
    x_ticks = {x: label for x, label in round_ticks(low, high, 6).items() if low <= x <= high}
    description = f"How well each word fits the {variable}"
    plot = Plot(description, FIT_TICKS, "how well the word fits", (low, high), x_ticks)
    key = [f"var(--{word})" for word in terms.words] if mamdani else colours(len(terms.words))
    for curve, colour in zip(terms.curves, key, strict=True):
        plot.band("spread", terms.values, curve, colour=colour)
        plot.line("mean", terms.values, curve, colour)
    return plot, list(zip(terms.words, key, strict=True))


def class_names(averages: list[float]) -> list[str]:
    """Name each cluster's average by its rank."""
    return [DEMAND_CLASSES[rank] for rank in ranks(averages)]


def _in_use(model: ForecastModel, weather: Container[str]) -> list[WeatherRules]:
    """Rules on weather that the home does not get never apply."""
    return [each for each in model.rules if each.variable in weather] or model.rules


def _weather_terms(each: WeatherRules) -> Terms:
    margin = (each.centres[-1] - each.centres[0]) / 5
    corners = np.array([each.centres[0] - margin, *each.centres, each.centres[-1] + margin])
    return Terms(corners, memberships(each.centres, corners).T, each.terms)


def _cluster_terms(model: ForecastModel, name: str) -> Terms:
    averages = np.array(model.map.cluster_averages[name])
    if name == "demand":
        values, curves = demand_terms(model.map)
    else:
        width = term_width(model.map, name)
        values = np.linspace(averages.min() - 2 * width, averages.max() + 2 * width, CURVE_POINTS)
        curves = skfuzzy.gaussmf(values, averages[:, None], width)
    return Terms(values, curves[averages.argsort()], class_names(sorted(averages)))
