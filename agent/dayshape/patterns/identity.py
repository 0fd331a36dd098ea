"""Which of a retrained model's patterns are the old ones, so that they keep their ids."""

from typing import Final

import numpy as np

from dayshape.patterns.arrays import Ints

# Shared days, as a share of the days in either pattern.
LEAST_OVERLAP: Final = 0.3


def surviving_patterns(old_labels: Ints, new_labels: Ints) -> dict[int, int]:
    """Map new groups to the old ones that hold much the same days, each old one at most once."""
    # A first training has no use for this slow import.
    from scipy.optimize import linear_sum_assignment

    shared = np.zeros((new_labels.max() + 1, old_labels.max() + 1))
    np.add.at(shared, (new_labels, old_labels), 1)
    either = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
    shared[shared < LEAST_OVERLAP * either] = 0
    pairs = zip(*linear_sum_assignment(shared, maximize=True), strict=True)
    return {int(new): int(old) for new, old in pairs if shared[new, old]}
