import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.integrate import quad
from scipy.stats import norm

from dayshape.arrays import SLOT_CENTRES_H
from dayshape.patterns.divergence import Curves, divergence, variational_divergences
from dayshape.patterns.mixture import Mixtures


def mixture(energy_kwh, *gaussians):
    """Each Gaussian is (weight, mean, deviation)."""
    weights, means_h, sigmas_h = np.array([*gaussians, (0, 0, 1)], float).T[:, None]
    shapes = 24 * (weights @ norm.pdf(SLOT_CENTRES_H, means_h.T, sigmas_h.T))
    energy_kwh = np.array([float(energy_kwh)])
    return Mixtures(energy_kwh, weights, means_h, sigmas_h, shapes, np.ones((1, 24)))


def exact(p, q):
    return divergence(p.curves_w(), q.curves_w())[0]


def variational(p, q):
    return variational_divergences(p, q)[0, 0]


def integrated(p, q):
    def integrand(hour):
        p_kw, q_kw = (
            day.energy_kwh[0] * (day.weights * norm.pdf(hour, day.means_h, day.sigmas_h)).sum()
            for day in (p, q)
        )
        return (p_kw - q_kw) * np.log(p_kw / q_kw) / 2

    return quad(integrand, 0, 24, limit=200)[0]


@pytest.mark.parametrize("measure", [exact, variational])
def test_single_gaussians_meet_the_closed_form(measure):
    def generalised_kl(p_kwh, p_mean, p_sigma, q_kwh, q_mean, q_sigma):
        kl = (
            np.log(q_sigma / p_sigma) + (p_sigma**2 + (p_mean - q_mean) ** 2) / q_sigma**2 / 2 - 0.5
        )
        return p_kwh * (kl + np.log(p_kwh / q_kwh)) - p_kwh + q_kwh

    p, q = (10, 11, 1.5), (14, 13, 2)
    expected = (generalised_kl(*p, *q) + generalised_kl(*q, *p)) / 2

    found = measure(mixture(p[0], (1, *p[1:])), mixture(q[0], (1, *q[1:])))

    assert found == pytest.approx(expected, rel=1e-4)


def test_the_exact_divergence_matches_numerical_integration():
    p, q = mixture(9, (0.3, 7, 0.5), (0.7, 15, 3)), mixture(12, (0.6, 10, 2.5), (0.4, 19, 1))

    assert exact(p, q) == pytest.approx(integrated(p, q), rel=1e-4)


def test_the_variational_one_is_exact_only_where_components_do_not_overlap():
    apart = mixture(9, (0.3, 6, 0.7), (0.7, 18, 0.7)), mixture(12, (0.5, 6.5, 0.8), (0.5, 18, 0.6))
    overlapping = mixture(9, (0.5, 10, 1), (0.5, 14, 1)), mixture(9, (1, 12, 2.2))

    assert variational(*apart) == pytest.approx(integrated(*apart), rel=1e-3)
    assert variational(*overlapping) > 1.5 * integrated(*overlapping)


def test_sharp_distant_peaks_do_not_underflow():
    found = variational(mixture(1, (1, 1, 0.1)), mixture(1, (1, 23, 0.1)))

    assert found == pytest.approx(22**2 / 0.1**2 / 2)


@given(arrays(float, (4, 24), elements=st.floats(0.01, 1e4)))
def test_all_pairs_at_once_are_symmetric_and_equal_to_each_pair(curves_w):
    curves = Curves.of(curves_w)
    pairs = divergence(curves_w[:, None], curves_w)

    assert curves.to(curves) == pytest.approx(pairs, abs=1e-9)
    assert (pairs == pairs.T).all()
    assert (pairs >= 0).all()


def test_two_averages_stand_in_for_all_of_a_groups_members():
    day_w, *members_w = np.random.default_rng(0).uniform(50, 2000, (7, 1, 288))
    members_w = np.concatenate(members_w)
    to_members, among = divergence(day_w, members_w), divergence(members_w[:, None], members_w)

    score = Curves.of(day_w).to(Curves.of(members_w).means(np.ones((1, 6))))

    assert score[0, 0] == pytest.approx(to_members.mean() - among.mean() / 2)
