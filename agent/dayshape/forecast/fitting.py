"""Learn a starter model across homes, and a home's own model from the starter and its days."""

from collections.abc import Collection, Sequence
from typing import Final

import numpy as np
from msgspec.structs import replace

from dayshape.arrays import Floats
from dayshape.errors import UserError
from dayshape.forecast.classes import CLASSES, edges_between, map_demand, scaled_edges
from dayshape.forecast.linear import (
    ACROSS_HOMES,
    LEARNING_DAYS,
    WITHIN_A_HOME,
    Examples,
    Stiffness,
    TrainingSet,
    fit_errors,
    fit_horizon,
    ridge,
    rounded,
    today_sums,
)
from dayshape.forecast.model import (
    ERROR_SHARES,
    HORIZONS_H,
    MAX_KWH,
    SHAPE_SIGNALS,
    TODAY_SIGNALS,
    TOTAL_SIGNALS,
    DemandMap,
    ForecastModel,
    Horizon,
    WeatherRules,
)
from dayshape.forecast.occupancy import WINDOW_BLOCKS, one_offs
from dayshape.forecast.paper import infer
from dayshape.forecast.prediction import predict
from dayshape.forecast.rules import TERMS, ramps
from dayshape.forecast.series import FILL_DAYS, HOURS, TINY_KWH, Series

MIN_DAYS: Final = 2
MAP_DAYS: Final = 365
PAPER_DAYS: Final = 31
# The starter's class edges count for this many of the home's own days.
STARTER_EDGE_DAYS: Final = 7
STARTER_KWH: Final = 10.0
TODAY_STIFFNESS: Final = 500.0
# Where terms lie until a map has seen the weather, and how close their centres may come.
FIRST_CENTRES: Final = {"temperature": (0, 24), "humidity": (55, 95), "wind": (1.5, 6.5)}
NARROWEST_TERM: Final = {"temperature": 2.0, "humidity": 5.0, "wind": 0.5}


def fit_starter(all_series: Sequence[Series]) -> ForecastModel:
    """Pool homes, each scaled to a usual day of `STARTER_KWH`."""
    homes = [TrainingSet(_relevant(series)) for series in all_series]
    firsts = [home.at(0) for home in homes]
    if sum(map(len, firsts)) < MIN_DAYS:
        raise UserError("A starter model needs homes with some complete days in a row.")
    level, scale = np.concatenate([past.seen.usual_kwh for past in firsts]).T
    relative = (np.concatenate([past.total_kwh for past in firsts]) - level) / scale
    weather = np.concatenate([past.weather for past in firsts])
    demand_map = map_demand(STARTER_KWH * (1 + relative.clip(-1, 2)), weather, CLASSES)
    blank = ForecastModel(
        days=len(relative),
        scales_to_home=True,
        typical_kwh=STARTER_KWH,
        class_edges_kwh=rounded(edges_between(demand_map.cluster_averages["demand"]), MAX_KWH),
        map=demand_map,
        mamdani=False,
        rules=[
            WeatherRules(
                variable=variable,
                terms=list(terms),
                centres=np.linspace(*FIRST_CENTRES[variable], len(terms)).tolist(),
                effects=[0.0] * len(terms),
            )
            for variable, terms in TERMS.items()
        ],
        horizons=[
            Horizon(
                ahead_h=ahead_h,
                total_weights=dict.fromkeys(TOTAL_SIGNALS, 0.0),
                shape_weights=dict.fromkeys(SHAPE_SIGNALS, 0.0),
                errors=[4 * share - 2 for share in ERROR_SHARES],
            )
            for ahead_h in HORIZONS_H
        ],
        today_gains={name: [0.0] * HOURS for name in TODAY_SIGNALS},
    )
    by_horizon = {ahead_h: [home.at(ahead_h) for home in homes] for ahead_h in HORIZONS_H}
    return _with_today_gains(_refitted(blank, by_horizon, ACROSS_HOMES), firsts)


def _relevant(series: Series) -> Series:
    """Keep the days that can bear on a model: its examples, and what the oldest looks back on."""
    rows = np.flatnonzero(series.known_h.any(axis=1))[-LEARNING_DAYS - WINDOW_BLOCKS - FILL_DAYS :]
    return series[rows[0] : rows[-1] + 1] if len(rows) else series


def fit(series: Series, starter: ForecastModel, *, paper: bool = False) -> ForecastModel:
    """Learn a home's own model from all its days, starting from the starter."""
    training, until = TrainingSet(_relevant(series)), int(series.ordinal.max(initial=0)) + 1
    model = fit_until(training, until, starter, HORIZONS_H, paper=paper)
    return _with_today_gains(model, [training.at(0).before(until)])


def fit_until(
    training: TrainingSet,
    until: int,
    starter: ForecastModel,
    horizons_h: Collection[int],
    *,
    paper: bool,
) -> ForecastModel:
    """Learn as much of a home's model as whole-day forecasts from these horizons use."""
    days = training.days
    rows, hourly_kwh = training.ordinary
    count = training.days_before(until)
    if count < MIN_DAYS:
        raise UserError(
            f"Training needs {MIN_DAYS} complete days of readings, and the history has {count}. "
            "Import more, or wait: until then, forecasts come from the starter model."
        )
    mapped = slice(max(count - (PAPER_DAYS if paper else MAP_DAYS), 0), count)
    rows, hourly_kwh = rows[mapped], hourly_kwh[mapped]
    if not paper:
        newest_first = np.arange(len(rows))[None, ::-1]
        odd = one_offs(hourly_kwh, newest_first, np.ones((1, len(rows))), np.zeros((1, len(rows))))
        rows, hourly_kwh = rows[odd[0, ::-1] < 1], hourly_kwh[odd[0, ::-1] < 1]
    usual_kwh = HOURS * np.array([hourly_kwh.mean(), np.abs(hourly_kwh).mean()])
    if paper:
        demand_map = map_demand(HOURS * hourly_kwh.ravel(), days.weather[rows].reshape(-1, 3), None)
    else:
        demand_map = map_demand(hourly_kwh.sum(axis=1), training.daily_weather[rows], CLASSES)
    edges_kwh = edges_between(demand_map.cluster_averages["demand"])
    if not paper:
        borrowed = STARTER_EDGE_DAYS / (STARTER_EDGE_DAYS + len(rows))
        edges_kwh += borrowed * (scaled_edges(starter, usual_kwh[None])[0] - edges_kwh)
    prior = replace(
        starter,
        days=count,
        scales_to_home=False,
        typical_kwh=round(float(np.clip(usual_kwh[1], TINY_KWH, MAX_KWH)), 4),
        class_edges_kwh=rounded(np.sort(edges_kwh), MAX_KWH),
        map=demand_map,
        mamdani=paper,
        rules=[_placed(rules, demand_map, len(rows) / MAP_DAYS) for rules in starter.rules],
    )
    by_horizon = {ahead_h: [training.at(ahead_h).before(until)] for ahead_h in {0, *horizons_h}}
    model = _refitted(prior, by_horizon, WITHIN_A_HOME)
    return _with_paper_errors(model, by_horizon[0][0]) if paper else model


def _placed(rules: WeatherRules, demand_map: DemandMap, share: float) -> WeatherRules:
    """Move the terms this share of the way to span their plane, keeping what the rules say.

    A few weeks show only one season's weather, which is why they do not move at once.
    """
    if (plane := demand_map.planes.get(rules.variable)) is None:
        return rules
    ends = np.array([rules.centres[0], rules.centres[-1]])
    low, high = ends + share * (np.array([min(plane), max(plane)]) - ends)
    width = max((high - low) / (len(rules.terms) - 1), NARROWEST_TERM[rules.variable])
    offsets = np.arange(len(rules.terms)) - (len(rules.terms) - 1) / 2
    centres = ((low + high) / 2 + width * offsets).round(1) + 0.0
    effects = rules.effects[0] + ramps(rules.centres, centres) @ np.diff(rules.effects)
    return replace(rules, centres=centres.tolist(), effects=rounded(effects))


def _refitted(
    prior: ForecastModel, by_horizon: dict[int, list[Examples]], stiffness: Stiffness
) -> ForecastModel:
    rules, horizons = prior.rules, []
    for start in prior.horizons:
        horizon, rules = fit_horizon(by_horizon.get(start.ahead_h, []), start, rules, stiffness)
        horizons.append(horizon)
    return replace(prior, rules=rules, horizons=horizons)


def _with_today_gains(model: ForecastModel, homes: Sequence[Examples]) -> ForecastModel:
    gains: Floats = np.array([model.today_gains[name] for name in TODAY_SIGNALS]).T
    sums = [
        today_sums(past, predict(model, past.seen, past.weather).hourly_kwh)
        for past in homes
        if len(past)
    ]
    if sums:
        gram, moment = (np.sum(part, axis=0) for part in zip(*sums, strict=True))
        gains = ridge(gram, moment, gains, TODAY_STIFFNESS * np.eye(len(TODAY_SIGNALS)))
    return replace(model, today_gains=dict(zip(TODAY_SIGNALS, map(rounded, gains.T), strict=True)))


def _with_paper_errors(model: ForecastModel, past: Examples) -> ForecastModel:
    """Replace the errors by those of the Mamdani rules, which are the same at any horizon."""
    if not len(past):
        return model
    past = past.before(int(past.ordinal[-1]) + 1, PAPER_DAYS)
    missed_kwh = past.total_kwh - infer(model.map, past.weather).kwh.sum(axis=1)
    errors = fit_errors([past], [missed_kwh], model.horizons[0], prior_days=3)
    return replace(model, horizons=[replace(horizon, errors=errors) for horizon in model.horizons])
