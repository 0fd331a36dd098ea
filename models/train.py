"""Train the starter model, network and all, on the `train` homes of a corpus.

    python -m models.train CORPUS --out models/starter.json

One home in seven is held out, and scored at the end. Settings are chosen on those scores alone.
"""

import argparse
import hashlib
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import torch
from numpy.random import Generator

from dayshape.analysis.model import Model, encode_model
from dayshape.arrays import Floats, Ints
from dayshape.forecast import network
from dayshape.forecast.backtest import calibrated, stand_in_weather
from dayshape.forecast.features import Rows
from dayshape.forecast.fitting import fit_starter, fit_until
from dayshape.forecast.hours import hours_of
from dayshape.forecast.linear import TrainingSet
from dayshape.forecast.model import ERROR_SHARES, HOURLY_SHARES, ForecastModel, Layer, Network
from dayshape.forecast.prediction import fit_gains, own_forecast
from dayshape.forecast.series import HOURS, Series
from dayshape.forecast.settings import HORIZONS_H, MIN_DAYS
from dayshape.training.self_test import sealed
from dayshape.training.trainer import train_starter_patterns
from models.corpus import PublicHome, as_table, pick, read_homes, regular, simulated
from models.probe import PROBE_FILE, probe

DAY_TENTHS = [ERROR_SHARES.index(share) for share in HOURLY_SHARES]
HELD_OUT = 7
SIMULATED_HOMES = 1500
NEW_HOMES = 1400
REGULAR_HOMES = 400
MEMBERS = 2
WIDTHS = {"day": 96, "hour": 64}
PASSES = 9
BATCH = 256
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.1
# Daily errors under this share of the 7-day mean's count squared. Purely absolute errors would aim
# at the median day, which is a few percent below the mean.
SOFTNESS = 0.7
# For the same reason, a day forecast too low costs this much more than one forecast too high.
TILT = 0.035


@dataclass(frozen=True)
class Samples(Rows):
    """Forecasts to learn from, in the network's unit of each."""

    inputs: network.Inputs
    profile: Floats  # (n, 24)
    actual: Floats  # (n, 24)
    unit_kwh: Floats
    week_errors: Floats  # (n, 3): the 7-day mean's daily MAE, hourly RMSE and hourly MAE
    home: Ints
    ahead_h: Ints
    age_days: Ints


def samples_of(
    series: Series, starter: ForecastModel, home: int, ahead_h: int, refit_days: int
) -> Samples | None:
    """Replay a series as the backtest does, up to the network."""
    rows = np.flatnonzero(np.isfinite(series.kwh).all(axis=1))
    # The backtest's errors are seeded by date, which would give all the homes of a year the same.
    weather = calibrated(stand_in_weather(series, seed=home + 1), series, -(-ahead_h // HOURS))
    seen = hours_of(series, rows[rows > ahead_h / HOURS], ahead_h, weather)
    seen = seen[seen.day.known_days > 0]
    if len(seen) < 10:
        return None
    actual_kwh, training, owns = series.kwh[seen.day.row], TrainingSet(series), []
    missed_kwh = seen.baseline_kwh - actual_kwh
    week_kwh = [np.abs(missed_kwh.sum(axis=1)).mean(), missed_kwh.std(), np.abs(missed_kwh).mean()]
    if min(week_kwh) < 0.02 * np.abs(actual_kwh).mean() + 1e-3:
        return None
    fitted_rows = (seen.day.row + -ahead_h // HOURS) // refit_days * refit_days
    horizons_h = [h for h in HORIZONS_H if h == ahead_h] or HORIZONS_H
    for row in np.unique(fitted_rows):
        model, until = starter, int(series.ordinal[row])
        if training.days_before(until) >= MIN_DAYS:
            model = fit_until(training, until, starter, horizons_h)
        owns.append(own_forecast(model, seen[fitted_rows == row]))
    unit_kwh = np.concatenate([own.unit_kwh for own in owns])[:, None]
    inputs = network.Inputs.join([own.inputs for own in owns])
    return Samples(
        inputs=replace(
            inputs,
            hour_hints=inputs.hour_hints.astype(np.float16),
            hour_context=inputs.hour_context.astype(np.float16),
        ),
        profile=(seen.profile_kwh / unit_kwh).astype("f"),
        actual=(actual_kwh / unit_kwh).astype("f"),
        unit_kwh=unit_kwh[:, 0].astype("f"),
        week_errors=(week_kwh / unit_kwh).astype("f"),
        home=np.full(len(seen), home),
        ahead_h=np.full(len(seen), ahead_h),
        age_days=seen.day.row,
    )


def courses(homes: list[PublicHome], random: Generator) -> Iterator[tuple[PublicHome, int, int]]:
    """Yield each home to replay, with how far ahead it is forecast and how often it is refitted."""

    def ahead_h() -> int:
        return int(random.choice([0, 12, random.integers(1, 49)], p=[0.45, 0.3, 0.25]))

    for home in homes:
        yield home, 0, 35
        if home.solar_kw is not None:
            yield (
                replace(home, dataset="net", power_kw=home.power_kw - home.solar_kw),
                ahead_h(),
                35,
            )
        yield home.some_days(450, random), ahead_h() or 12, random.choice([42, 42, 42, 999])
    for _ in range(int(SIMULATED_HOMES * len(homes) / 360)):
        yield simulated(homes, 270, random), ahead_h(), random.choice([35, 999], p=[0.9, 0.1])
    for _ in range(int(REGULAR_HOMES * len(homes) / 360)):
        yield regular(homes, 140, random), ahead_h(), random.choice([35, 999], p=[0.6, 0.4])
    for n in range(int(NEW_HOMES * len(homes) / 360)):
        new = simulated(homes, 30, random) if n % 2 else pick(homes, random).some_days(30, random)
        yield new, ahead_h(), random.choice([7, 999])


def gather(
    homes: list[PublicHome], starter: ForecastModel, random: Generator
) -> tuple[Samples, list[str]]:
    """Return the samples, and the data set of each replayed home."""
    gathered, datasets = [], []
    for home, ahead_h, refit_days in courses(homes, random):
        if samples := samples_of(home.series(), starter, len(datasets), ahead_h, refit_days):
            gathered.append(samples)
            datasets.append(home.dataset)
    return Samples.join(gathered), datasets


def _tensors(rows: Rows) -> Rows:
    columns = (getattr(rows, field.name) for field in fields(rows))
    return type(rows)(
        *(
            _tensors(each) if isinstance(each, Rows) else torch.from_numpy(each).float()
            for each in columns
        )
    )


def misses(batch: Samples, answer: network.Outputs) -> tuple[Floats, Floats]:
    """Return actual minus forecast for the hours, bent as `predict` does, and for the total."""
    room = batch.inputs.hour_unit
    total = batch.profile.sum(1) - batch.inputs.profile_excess + answer.total
    curve = batch.profile + answer.hours * room
    curve = curve + room * ((total - curve.sum(1)) / room.sum(1))[:, None]
    return batch.actual - curve, batch.actual.sum(1) - total


def _pinball(over: torch.Tensor, shares: tuple[float, ...]) -> torch.Tensor:
    return (over * (torch.tensor(shares) - (over < 0).float())).mean(-1)


def loss(batch: Samples, answer: network.Outputs) -> torch.Tensor:
    hours, total = misses(batch, answer)
    daily_mae, hourly_rmse, hourly_mae = batch.week_errors.T
    over = hours.detach()[..., None] - answer.hour_quantiles * batch.inputs.hour_unit[..., None]
    day_over = total.detach()[:, None] - answer.total_quantiles
    squared = (hours**2).mean(1) / hourly_rmse**2
    return (
        ((total / daily_mae) ** 2 + SOFTNESS**2).sqrt()
        + TILT * total / daily_mae
        # Squared up to a few times the usual error, so that no single day steers a step.
        + 15 * (1 + squared / 6).sqrt()
        + 4 * _pinball(over, HOURLY_SHARES).mean(1) / hourly_mae
        + _pinball(day_over, ERROR_SHARES) / daily_mae
    ).mean()


def train_member(samples: Samples, chances: Floats, seed: int) -> dict[str, Layer]:
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    sizes = network.layer_sizes(samples.inputs, **WIDTHS)
    layers = torch.nn.ModuleDict({name: torch.nn.Linear(*size) for name, size in sizes.items()})
    with torch.no_grad():
        for name in ("hour_gates", "quantile_gates", "hour_out", "day_gates", "day_out"):
            layers[name].weight.zero_()
            layers[name].bias.zero_()
        layers["quantile_hints"].weight.fill_(0.5)
        layers["hour_out"].bias[1:] = 2.5 * (torch.tensor(HOURLY_SHARES) - 0.55)
        layers["day_out"].bias[2:] = 3 * (torch.tensor(ERROR_SHARES) - 0.5)
    steps = int(PASSES * len(samples) / BATCH)
    optimiser = torch.optim.AdamW(layers.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, LEARNING_RATE, steps, pct_start=0.04, anneal_strategy="linear"
    )
    for chosen in random.choice(len(samples), (steps, BATCH), p=chances / chances.sum()):
        batch = _tensors(samples[chosen])
        optimiser.zero_grad()
        loss(
            batch, network.forward(layers, batch.inputs, torch, torch.nn.functional.silu)
        ).backward()
        torch.nn.utils.clip_grad_norm_(layers.parameters(), 1)
        optimiser.step()
        schedule.step()
    return {
        name: _stored(torch.vstack([layer.weight.T, layer.bias]).detach().numpy())
        for name, layer in layers.items()
    }


def _stored(matrix: Floats) -> Layer:
    return Layer(outputs=matrix.shape[1], values=matrix.astype("<f2").tobytes())


def chances_of(samples: Samples, datasets: list[str]) -> Floats:
    """Draw the few real homes outside London more often than their number alone would."""
    by_home = np.array(
        [1 if name.startswith(("london", "simulated")) else 1.5 for name in datasets]
    )
    return by_home[samples.home]


def by_home(samples: Samples, trained: Network) -> Iterator[tuple[Samples, network.Outputs]]:
    starts = np.flatnonzero(np.diff(samples.home, prepend=-1, append=-1))
    for start, end in pairwise(starts):
        home = samples[start:end]
        inputs = network.Inputs(
            *(getattr(home.inputs, f.name).astype("f") for f in fields(home.inputs))
        )
        yield home, network.run(trained, inputs)


def scores(samples: Samples, datasets: list[str], trained: Network) -> pd.DataFrame:
    """Score each kind of home, as ratios to the 7-day mean's errors."""
    rows = []
    for home, answer in by_home(samples, trained):
        (hours, total), (daily_mae, hourly_rmse, hourly_mae) = (
            misses(home, answer),
            home.week_errors.T,
        )
        own = home.actual.sum(1) - home.profile.sum(1) + home.inputs.profile_excess
        over = hours[..., None] - answer.hour_quantiles * home.inputs.hour_unit[..., None]
        low, high = answer.total_quantiles.T[[ERROR_SHARES.index(0.1), ERROR_SHARES.index(0.9)]]
        pinball = _pinball(torch.from_numpy(over), HOURLY_SHARES).numpy().mean(1)
        kind = datasets[home.home[0]] if home.ahead_h[0] == 0 else "further ahead"
        rows.append(
            {
                "kind": kind if home.age_days[-1] > 30 else "new homes",
                "own_mae": np.log(np.abs(own / daily_mae).mean()),
                "daily_mae": np.log(np.abs(total / daily_mae).mean()),
                "hourly_rmse": np.log(((hours.T / hourly_rmse) ** 2).mean()) / 2,
                "pinball": np.log(2 * (pinball / hourly_mae).mean()),
                "bias": -total @ home.unit_kwh / (np.abs(home.actual).sum(1) @ home.unit_kwh),
                "days_in_range": ((low <= total) & (total <= high)).mean(),
                "hours_in_range": ((over[..., 0] >= 0) & (over[..., -1] <= 0)).mean(),
            }
        )
    table = pd.DataFrame(rows).groupby("kind").mean()
    table.iloc[:, :4] = np.exp(table.iloc[:, :4])
    return table.round(4)


def with_true_ranges(held_out: Samples, trained: Network) -> Network:
    """Widen the quantiles, which fit the homes learned from, until they hold on unseen ones."""
    needs = {"hours": [], "days": []}
    for home, answer in by_home(held_out, trained):
        hours, total = misses(home, answer)
        needs["hours"].append(_widening(hours / home.inputs.hour_unit, answer.hour_quantiles))
        needs["days"].append(_widening(total, answer.total_quantiles[:, DAY_TENTHS]))
    by_hour, by_day = (np.quantile(np.concatenate(each), 0.8) for each in needs.values())
    print(f"ranges widened by {by_hour:.3f} for hours and {by_day:.3f} for days")

    def widened(layer: Layer, first: int, factor: float) -> Layer:
        matrix = layer.matrix.copy()
        median = matrix[:, [(first + layer.outputs) // 2]]
        matrix[:, first:] = median + factor * (matrix[:, first:] - median)
        return _stored(matrix)

    heads = {"hour_out": (1, by_hour), "quantile_hints": (0, by_hour), "day_out": (2, by_day)}
    members = [
        member | {name: widened(member[name], *how) for name, how in heads.items()}
        for member in trained.members
    ]
    return msgspec.structs.replace(trained, members=members)


def _widening(missed: Floats, tenths: Floats) -> Floats:
    """Return how many times wider each 80% range would have had to be, around its median."""
    low, median, high = (tenths[..., n] for n in (0, 4, 8))
    reach = np.where(missed > median, high - median, median - low)
    return (np.abs(missed - median) / (reach + 1e-9)).ravel()


def with_today_gains(samples: Samples, trained: Network) -> Network:
    pairs = (
        (
            misses(home, answer)[0] * home.unit_kwh[:, None],
            home.inputs.hour_unit * home.unit_kwh[:, None],
        )
        for home, answer in by_home(
            samples[(samples.ahead_h == 0) & (samples.home % 3 == 0)], trained
        )
    )
    return msgspec.structs.replace(trained, today_gains=fit_gains(pairs))


def linear_starter(homes: list[PublicHome], random: Generator) -> ForecastModel:
    """Fit the weights, rules and classes that a home starts from."""
    chosen = [pick(homes, random).stretch(0, 365) for _ in range(110)]
    for _ in range(30):
        home = simulated(homes, 365, random)
        # Only a net meter sees the sun's full effect, and most homes have none.
        chosen.append(replace(home, weather=home.weather * [1, 1, 1, np.nan]))
    return fit_starter([home.series() for home in chosen], features="", network=None)


def split(homes: list[PublicHome]) -> tuple[list[PublicHome], list[PublicHome]]:
    held_out = [home for home in homes if zlib.crc32(home.name.encode()) % HELD_OUT == 0]
    names = {home.name for home in held_out}
    return [home for home in homes if home.name not in names], held_out


def write_starter(
    homes: list[PublicHome], linear: ForecastModel, trained: Network, random: Generator, out: Path
) -> None:
    probed = probe(linear)
    PROBE_FILE.write_text(json.dumps(probed) + "\n")
    features = hashlib.sha256(json.dumps(probed).encode()).hexdigest()[:12]
    typical = (pick(homes, random) for _ in range(40))
    tables = [as_table(home.stretch(0, 365)) for home in typical]
    model = Model(
        created_at=datetime.now(UTC),
        home=None,
        timezone=None,
        method="default",
        first_date=min(home.first for home in homes),
        last_date=max(home.series().date_of(-1) for home in homes),
        patterns=train_starter_patterns(tables),
        demand=msgspec.structs.replace(linear, features=features, network=trained),
    )
    out.write_bytes(encode_model(sealed(model, model.demand)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    streams = np.random.default_rng(options.seed).spawn(4)
    homes, held_out = split(read_homes(options.corpus, "train"))
    linear = linear_starter(homes, streams[0])
    samples, datasets = gather(homes, linear, streams[1])
    print(f"{len(samples)} days of {len(datasets)} real and simulated homes", flush=True)
    chances = chances_of(samples, datasets)
    members = [train_member(samples, chances, options.seed + n) for n in range(MEMBERS)]
    trained = with_today_gains(samples, Network(members=members, today_gains=[]))
    unseen, datasets = gather(held_out, linear, streams[3])
    trained = with_true_ranges(unseen, trained)
    write_starter(homes, linear, trained, streams[2], options.out)
    print(scores(unseen, datasets, trained).to_string())


if __name__ == "__main__":
    main()
