"""Ridge regression toward a prior, for squared errors and for nearly absolute ones."""

from typing import Final

import numpy as np

from dayshape.demand.days import Floats

ROUNDS: Final = 5
# Rows of unit spread that are imagined beside the real ones when the noise is estimated.
NOISE_ROWS: Final = 10
# Errors under this many spreads count squared and larger ones absolutely. Purely absolute errors
# would aim at the median day, which is a few percent below the mean.
SOFTNESS: Final = 0.9


def ridge(gram: Floats, moment: Floats, prior: Floats, stiffness: Floats) -> Floats:
    """Solve from X'X (..., k, k) and X'y (..., k), pulled to the prior by `stiffness` (k, k)."""
    pulled = gram + stiffness
    return prior + np.linalg.solve(pulled, moment[..., None] - gram @ prior[..., None])[..., 0]


def robust_ridge(
    inputs: Floats, target: Floats, spread: Floats, weight: Floats, prior: Floats, stiffness: Floats
) -> tuple[Floats, Floats]:
    """Fit (n, k) inputs by reweighted least squares. `spread` (n,) is each row's usual error.

    Return the weights, and each row's error as it would be had that row been left out.
    """
    fitted = prior
    for _ in range(ROUNDS):
        missed = target - inputs @ fitted
        # Where the fit explains most of the spread, each row is that much stronger evidence.
        noise = np.minimum(
            (weight @ np.abs(missed) + NOISE_ROWS) / (weight @ spread + NOISE_ROWS), 1
        )
        trust = weight / noise / np.hypot(missed, SOFTNESS * noise * spread)
        weighted = inputs.T * trust
        gram = weighted @ inputs
        fitted = ridge(gram, weighted @ target, prior, stiffness)
    leverage = ((inputs @ np.linalg.inv(gram + stiffness)) * weighted.T).sum(axis=1)
    return fitted, (target - inputs @ fitted) / (1 - leverage.clip(max=0.9))
