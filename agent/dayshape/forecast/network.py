"""The network that was learned across homes: its inputs, and its forward pass.

It corrects what the recent level and the home's own weights and rules give. Its answer is a
weighted sum of hints in kWh, so it suits a home of any size, and gives nothing where all agree.
`models/train.py` trains it by running `forward` on PyTorch's tensors.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

import numpy as np

from dayshape.arrays import Floats
from dayshape.forecast.features import Rows
from dayshape.forecast.model import ERROR_SHARES, HOURLY_SHARES, Layer, Network

# Inputs are held to this many of their units, which no ordinary day comes near.
LARGEST_INPUT: Final = 300.0


@dataclass(frozen=True)
class Inputs(Rows):
    """n days. Hints are in units of the hour's or the day's spread."""

    hour_hints: Floats  # (n, 24, hints)
    hour_context: Floats  # (n, 24, inputs)
    hour_unit: Floats  # (n, 24), the hour's spread in units of the day's
    day_hints: Floats  # (n, hints)
    day_context: Floats  # (n, inputs)
    profile_excess: Floats  # (n,), of the profile's sum over the home's own total


class Outputs(NamedTuple):
    """In the same units."""

    hours: Floats  # (n, 24), to add to the profile
    hour_quantiles: Floats  # (n, 24, shares), around the finished curve
    total: Floats  # (n,), to add to the home's own total
    total_quantiles: Floats  # (n, shares), around the finished total


def forward(
    layers: Mapping[str, Callable[[Any], Any]], inputs: Inputs, xp: Any, silu: Any
) -> Outputs:
    """Run one network. `xp` is numpy or torch."""
    day = silu(layers["day"](xp.concat([xp.asinh(inputs.day_hints), inputs.day_context], axis=-1)))
    day = day + silu(layers["day_inner"](day))
    shown = xp.concat([xp.asinh(inputs.hour_hints), inputs.hour_context], axis=-1)
    hour = silu(layers["hour"](shown) + layers["day_to_hour"](day)[:, None])
    beside = layers["beside"](xp.roll(hour, 1, 1) + xp.roll(hour, -1, 1))
    hour = silu(layers["hour_inner"](hour) + beside + layers["all_hours"](hour.mean(1))[:, None])
    hour = hour + silu(layers["hour_last"](hour))
    gates, rest = layers["hour_gates"](hour), layers["hour_out"](hour)
    hours = (gates * inputs.hour_hints).sum(-1) + rest[..., 0]
    # The typical hour is not the mean one, so the quantiles weigh the hints for themselves.
    quantiles = rest[..., 1:] + layers["quantile_hints"](
        layers["quantile_gates"](hour) * inputs.hour_hints
    )

    by_hours = inputs.profile_excess + (hours * inputs.hour_unit).sum(-1)
    pooled = xp.concat([day, hour.mean(1), xp.asinh(by_hours)[:, None]], axis=-1)
    pooled = silu(layers["pooled"](pooled))
    gates, out = layers["day_gates"](pooled), layers["day_out"](pooled)
    total = (gates * inputs.day_hints).sum(-1) + (0.5 + out[:, 0]) * by_hours + out[:, 1]
    return Outputs(hours, quantiles, total, out[:, 2:])


def layer_sizes(inputs: Inputs, day: int, hour: int) -> dict[str, tuple[int, int]]:
    """Return the inputs and outputs of each layer, for hidden layers of these widths."""
    day_hints, hour_hints = inputs.day_hints.shape[-1], inputs.hour_hints.shape[-1]
    return {
        "day": (day_hints + inputs.day_context.shape[-1], day),
        "day_inner": (day, day),
        "day_to_hour": (day, hour),
        "hour": (hour_hints + inputs.hour_context.shape[-1], hour),
        **dict.fromkeys(["hour_inner", "beside", "all_hours", "hour_last"], (hour, hour)),
        "hour_gates": (hour, hour_hints),
        "quantile_gates": (hour, hour_hints),
        "quantile_hints": (hour_hints, len(HOURLY_SHARES)),
        "hour_out": (hour, 1 + len(HOURLY_SHARES)),
        "pooled": (day + hour + 1, day),
        "day_gates": (day, day_hints),
        "day_out": (day, 2 + len(ERROR_SHARES)),
    }


def run(network: Network, inputs: Inputs) -> Outputs:
    """Average the members, which were trained alike from different seeds."""
    answers = [
        forward({name: _linear(layer) for name, layer in member.items()}, inputs, np, _silu)
        for member in network.members
    ]
    means: list[Any] = [np.mean(each, axis=0, dtype=float) for each in zip(*answers, strict=True)]
    hours, hour_quantiles, total, total_quantiles = means
    return Outputs(hours, np.sort(hour_quantiles), total, np.sort(total_quantiles))


def _linear(layer: Layer) -> Callable[[Floats], Floats]:
    weights, bias = layer.matrix[:-1], layer.matrix[-1]
    return lambda values: (values.reshape(-1, len(weights)) @ weights + bias).reshape(
        *values.shape[:-1], len(bias)
    )


def _silu(values: Floats) -> Floats:
    gated: Floats = values / (1 + np.exp(-values.clip(min=-60)))
    return gated
