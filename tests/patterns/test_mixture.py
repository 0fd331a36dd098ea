from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.mixture import GaussianMixture

from dayshape.arrays import SLOT_CENTRES_H
from dayshape.patterns.mixture import (
    converge,
    find_peaks,
    first_gaussian,
    fit_mixtures,
    with_one_more,
)
from tests.support.day_tables import bump_w, simulated_days

SLOT_H = np.array([1 / 12])


def fit(power_w, method="default", step_h=1 / 12):
    power_w = np.atleast_2d(power_w)
    return fit_mixtures(power_w, np.full(len(power_w), step_h), method)


def shares_of(power_w):
    return np.atleast_2d(power_w / power_w.sum()).astype("f")


def test_weighted_em_agrees_with_scikit_learn_on_repeated_samples():
    counts = np.round((bump_w(8, 1.2, 3) + bump_w(13, 1.5, 2) + bump_w(19, 1, 5)) / 10).astype(int)
    start = np.array([[[0.3, 0.3, 0.4]], [[7, 12, 20]], [[2, 2, 2]]])
    samples = np.repeat(SLOT_CENTRES_H, counts)[:, None]
    oracle = GaussianMixture(
        3,
        covariance_type="spherical",
        tol=1e-7,
        max_iter=1000,
        weights_init=start[0, 0],
        means_init=start[1].T,
        precisions_init=start[2, 0] ** -2,
    ).fit(samples)

    ours = converge(shares_of(counts), start, SLOT_H, with_flat=False, tolerance_nats=1e-7)

    expected = [oracle.weights_, oracle.means_[:, 0], oracle.covariances_**0.5]
    assert ours.gaussians[:, 0] == pytest.approx(np.array(expected), abs=0.02)
    assert ours.likelihood[0] == pytest.approx(oracle.score(samples), abs=1e-4)


@pytest.mark.parametrize("with_flat", [False, True])
def test_more_rounds_never_lower_the_likelihood(with_flat):
    shares = shares_of(simulated_days([7, 18]).sum(axis=0))
    start = first_gaussian(shares, with_flat=with_flat)
    start = with_one_more(converge(shares, start, SLOT_H, with_flat=with_flat), shares)

    likelihoods = [
        converge(shares, start, SLOT_H, with_flat=with_flat, tolerance_nats=nats).likelihood[0]
        for nats in (1, 1e-2, 1e-4, 1e-6)
    ]

    assert all(later >= earlier for earlier, later in pairwise(likelihoods))
    assert likelihoods[-1] > likelihoods[0]


@pytest.mark.parametrize("method", ["default", "paper"])
@pytest.mark.parametrize("hours", [[12], [7, 19], [4, 9, 14, 20]])
def test_bic_finds_as_many_gaussians_as_the_day_has(hours, method):
    mixtures = fit(sum(bump_w(hour, 0.7, 30) for hour in hours), method)

    assert sorted(mixtures.means_h[mixtures.weights > 0]) == pytest.approx(hours, abs=0.1)


def test_peaks_hold_their_own_energy_without_the_base_load():
    power_w = 300 + bump_w(7.6, 0.5, 1.5) + bump_w(18.25, 1, 4)

    morning, evening = find_peaks(fit(power_w), power_w[None])[0]

    assert (morning.time[:4], evening.time[:4]) == ("07:3", "18:1")
    assert (morning.width_minutes, evening.width_minutes) == pytest.approx((71, 141), rel=0.15)
    assert (morning.energy_kwh, evening.energy_kwh) == pytest.approx((1.5, 4), rel=0.1)


@pytest.mark.parametrize("method", ["default", "paper"])
@pytest.mark.parametrize("level_w", [0, 400])
def test_a_flat_day_has_no_peaks(level_w, method):
    power_w = np.full((1, 288), float(level_w))

    assert find_peaks(fit(power_w, method), power_w) == [[]]


@pytest.mark.parametrize(("slot", "time"), [(0, "00:0"), (145, "12:0"), (287, "23:5")])
def test_a_lone_spike_is_one_peak(slot, time):
    power_w = np.zeros((1, 288))
    power_w[0, slot] = 24_000

    (peak,) = find_peaks(fit(power_w), power_w)[0]

    assert peak.time.startswith(time)
    assert peak.energy_kwh == pytest.approx(2, rel=0.02)


def test_no_gaussian_is_narrower_than_the_readings():
    hourly_w = np.where(np.arange(24) == 18, 3000, 100).repeat(12)

    mixtures = fit(hourly_w, step_h=1)

    assert mixtures.sigmas_h[mixtures.weights > 0].min() == 1


def test_a_day_is_fitted_alike_alone_and_among_others():
    power_w = simulated_days(np.arange(520) % 24)
    together = fit(power_w)

    for row in (0, 77, 511, 519):
        alone = fit(power_w[row])
        for name, values in vars(alone).items():
            assert np.array_equal(values[0], getattr(together, name)[row]), name


@settings(max_examples=60)
@given(
    arrays(float, 288, elements=st.floats(0, 1e7)),
    st.sampled_from(["default", "paper"]),
    st.sampled_from([1 / 12, 0.5, 1, 3]),
)
@pytest.mark.filterwarnings("error")
def test_any_day_gives_a_positive_curve_that_holds_its_energy(power_w, method, step_h):
    curve_w = fit(power_w, method, step_h).curves_w()

    assert (curve_w > 0).all()
    assert curve_w.mean() == pytest.approx(power_w.mean() + 1)


def test_a_days_components_add_up_to_the_day_that_was_fitted():
    day_w = 200 + 1500 * np.exp(-(((SLOT_CENTRES_H - 19) / 0.8) ** 2) / 2)

    fits = fit_mixtures(np.array([day_w[::-1], day_w]), np.full(2, 1 / 12), "default")
    flat_w, bells_w = fits.components_w(1)

    assert flat_w == pytest.approx(200, abs=5)
    assert np.allclose(flat_w + bells_w.sum(axis=0), fits.curves_w()[1], rtol=0.02)
