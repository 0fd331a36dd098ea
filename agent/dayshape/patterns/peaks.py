"""A day's peaks, read from its mixture."""

from typing import Final

import numpy as np

from dayshape.patterns.arrays import SLOT_CENTRES_H, Floats
from dayshape.patterns.mixture import Mixtures
from dayshape.records.days import Peak

MAX_PEAKS: Final = 4
# A Gaussian's width at half its height, in standard deviations.
HALF_HEIGHT_WIDTH: Final = 2.355
# A broader component is the day's background.
MAX_SIGMA_H: Final = 3.5
LEAST_KWH: Final = 0.05
# Measured power within a deviation of the centre, against the day's mean. Gaussians are fitted
# to a flat day too, and those are no peaks.
LEAST_RISE: Final = 1.15


def find_peaks(days: Mixtures, power_w: Floats) -> list[list[Peak]]:
    """Return each day's largest peaks, in order of time. `power_w` is what was fitted."""
    found = []
    for row, day_w in enumerate(power_w):
        energy_kwh = days.weights[row] * days.energy_kwh[row]
        means_h, sigmas_h = days.means_h[row], days.sigmas_h[row]
        near = np.abs(SLOT_CENTRES_H - means_h[:, None]) <= sigmas_h[:, None]
        risen = near @ day_w > LEAST_RISE * day_w.mean() * near.sum(axis=1)
        peaks = np.flatnonzero(risen & (sigmas_h <= MAX_SIGMA_H) & (energy_kwh >= LEAST_KWH))
        largest = sorted(peaks, key=lambda peak: -energy_kwh[peak])[:MAX_PEAKS]
        found.append(
            [
                Peak(
                    time="{:02}:{:02}".format(*divmod(round(means_h[peak] * 60), 60)),
                    width_minutes=round(HALF_HEIGHT_WIDTH * sigmas_h[peak] * 60),
                    energy_kwh=round(float(energy_kwh[peak]), 2),
                )
                for peak in sorted(largest, key=lambda peak: means_h[peak])
            ]
        )
    return found
