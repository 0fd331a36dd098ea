"""Learn a home's own model from the starter and its days, and a starter across homes."""

from collections.abc import Collection, Sequence
from typing import Final

import numpy as np
from msgspec.structs import replace

from dayshape.arrays import Flags, Floats
from dayshape.errors import UserError
from dayshape.forecast import settings
from dayshape.forecast.classes import CLASSES, class_edges, map_demand, scaled_edges
from dayshape.forecast.linear import (
    ACROSS_HOMES,
    WITHIN_A_HOME,
    Examples,
    Stiffness,
    TrainingSet,
    fit_errors,
    fit_horizon,
    rounded,
)
from dayshape.forecast.model import (
    ERROR_SHARES,
    MAX_KWH,
    DemandMap,
    ForecastModel,
    Horizon,
    Network,
    WeatherRules,
)
from dayshape.forecast.occupancy import one_offs
from dayshape.forecast.paper import PAPER_DAYS, infer, map_hours
from dayshape.forecast.rules import VARIABLES, output
from dayshape.forecast.series import HOURS, TINY_KWH, Series

STARTER_KWH: Final = 10.0


def fit(series: Series, starter: ForecastModel, *, paper: bool = False) -> ForecastModel:
    """Learn a home's own model from all its days, starting from the starter."""
    until = int(series.ordinal.max(initial=0)) + 1
    return fit_until(TrainingSet(_relevant(series)), until, starter, paper=paper)


def fit_until(
    training: TrainingSet,
    until: int,
    starter: ForecastModel,
    horizons_h: Collection[int] = settings.HORIZONS_H,
    *,
    paper: bool = False,
) -> ForecastModel:
    """Learn from the days before the ordinal `until`. Other horizons stay the starter's."""
    series, count = training.series, training.days_before(until)
    if count < settings.MIN_DAYS:
        raise UserError(
            f"Training needs {settings.MIN_DAYS} complete days of readings, and the history "
            f"has {count}. Import more, or wait: until then, forecasts come from the starter model."
        )
    mapped = slice(max(count - (PAPER_DAYS if paper else settings.MAP_DAYS), 0), count)
    rows, hourly_kwh = training.rows[mapped], training.hourly_kwh[mapped]
    if paper:
        demand_map = map_hours(hourly_kwh, series.weather[rows])
    else:
        ordinary = _ordinary(hourly_kwh, net=bool(series.net[rows[-1]]))
        rows, hourly_kwh = rows[ordinary], hourly_kwh[ordinary]
        demand_map = map_demand(hourly_kwh.sum(axis=1), series.daily_weather[rows], CLASSES)
    usual_kwh = HOURS * np.array([hourly_kwh.mean(), np.abs(hourly_kwh).mean()])
    edges_kwh = class_edges(demand_map)
    if not paper:
        borrowed = settings.STARTER_EDGE_DAYS / (settings.STARTER_EDGE_DAYS + len(rows))
        edges_kwh += borrowed * (scaled_edges(starter, usual_kwh[None])[0] - edges_kwh)
    prior = replace(
        starter,
        days=count,
        scales_to_home=False,
        typical_kwh=round(float(np.clip(usual_kwh[1], TINY_KWH, MAX_KWH)), 4),
        class_edges_kwh=rounded(np.sort(edges_kwh), MAX_KWH),
        map=demand_map,
        mamdani=paper,
        rules=[
            _placed(rules, demand_map, len(rows) / settings.MAP_DAYS) for rules in starter.rules
        ],
    )
    examples = {ahead_h: [training.at(ahead_h).before(until)] for ahead_h in {0, *horizons_h}}
    model = _refitted(prior, examples, WITHIN_A_HOME)
    if paper and len(past := examples[0][0].before(until, PAPER_DAYS)):
        missed_kwh = past.total_kwh - infer(demand_map, past.seen.weather).kwh.sum(axis=1)
        model = replace(model, errors=fit_errors([past], [missed_kwh], model.errors, 3))
    return model


def fit_starter(
    all_series: Sequence[Series], features: str, network: Network | None
) -> ForecastModel:
    """Pool homes, each scaled to a usual day of `STARTER_KWH`. The network is learned apart."""
    homes = [TrainingSet(_relevant(series)) for series in all_series]
    examples = {ahead_h: [home.at(ahead_h) for home in homes] for ahead_h in settings.HORIZONS_H}
    if sum(map(len, examples[0])) < settings.MIN_DAYS:
        raise UserError("A starter model needs homes with some complete days in a row.")
    level, scale = np.concatenate([past.seen.usual_kwh for past in examples[0]]).T
    relative = (np.concatenate([past.total_kwh for past in examples[0]]) - level) / scale
    weather = np.concatenate([past.seen.weather for past in examples[0]])
    demand_map = map_demand(STARTER_KWH * (1 + relative.clip(-1, 2)), weather, CLASSES)
    blank = ForecastModel(
        days=len(relative),
        scales_to_home=True,
        typical_kwh=STARTER_KWH,
        class_edges_kwh=rounded(class_edges(demand_map), MAX_KWH),
        map=demand_map,
        mamdani=False,
        rules=[
            WeatherRules(
                variable=name,
                terms=list(variable.terms),
                centres=np.linspace(*variable.first_span, len(variable.terms)).tolist(),
                effects=[0.0] * len(variable.terms),
            )
            for name, variable in VARIABLES.items()
        ],
        errors=[4 * share - 2 for share in ERROR_SHARES],
        features=features,
        horizons=[Horizon(ahead_h=ahead_h, weights={}) for ahead_h in settings.HORIZONS_H],
        network=network,
    )
    return _refitted(blank, examples, ACROSS_HOMES)


def _relevant(series: Series) -> Series:
    """Keep the days that can bear on a model: its examples, and what the oldest looks back on."""
    rows = np.flatnonzero(series.known_h.any(axis=1))[
        -settings.LEARNING_DAYS - settings.LOOKBACK_DAYS :
    ]
    return series[rows[0] : rows[-1] + 1] if len(rows) else series


def _ordinary(hourly_kwh: Floats, *, net: bool) -> Flags:
    """Say which days may shape the classes: not one-offs, nor what only a faulty meter gives."""
    newest_first, alike = np.arange(len(hourly_kwh))[None, ::-1], np.ones((1, len(hourly_kwh)))
    totals_kwh, variation = hourly_kwh.sum(axis=1), hourly_kwh.std(axis=1)
    low, high = np.quantile(totals_kwh, [0.15, 0.85])
    reach = settings.FAR_OUT * max(high - low, 0.2 * abs(high))
    ordinary: Flags = (
        (one_offs(hourly_kwh, newest_first, alike, 0 * alike)[0, ::-1] < 1)
        & (totals_kwh >= low - reach if net else hourly_kwh.min(axis=1) >= -settings.NOISE_KWH)
        # A load that is off on most days, such as a car, is all outliers.
        & ((totals_kwh <= high + reach) | (high < 0.1 * totals_kwh.mean()))
        & ((variation >= settings.STUCK_SHARE * np.median(variation)) | (totals_kwh <= low))
    )
    return ordinary if ordinary.any() else ~ordinary


def _placed(rules: WeatherRules, demand_map: DemandMap, share: float) -> WeatherRules:
    """Move the terms this share of the way to span their plane, keeping what the rules say.

    A few weeks show only one season's weather, which is why they do not move at once.
    """
    if (plane := demand_map.planes.get(rules.variable)) is None:
        return rules
    ends = np.array([rules.centres[0], rules.centres[-1]])
    low, high = ends + share * (np.array([min(plane), max(plane)]) - ends)
    width = max((high - low) / (len(rules.terms) - 1), VARIABLES[rules.variable].narrowest_term)
    offsets = np.arange(len(rules.terms)) - (len(rules.terms) - 1) / 2
    centres = ((low + high) / 2 + width * offsets).round(1) + 0.0
    return replace(rules, centres=centres.tolist(), effects=rounded(output(rules, centres)))


def _refitted(
    model: ForecastModel, examples: dict[int, list[Examples]], stiffness: Stiffness
) -> ForecastModel:
    horizons, rules, errors = [], model.rules, model.errors
    for horizon in model.horizons:
        if homes := [past for past in examples.get(horizon.ahead_h, []) if len(past)]:
            horizon, rules, missed_kwh = fit_horizon(homes, horizon, rules, stiffness)
            if horizon.ahead_h == 0:
                errors = fit_errors(homes, missed_kwh, errors, stiffness.errors)
        horizons.append(horizon)
    return replace(model, horizons=horizons, rules=rules, errors=errors)
