import numpy as np

from dayshape.demand.leaning import lean_share

ACTUAL_KWH = np.full(14, 10.0)


def test_a_steady_loss_hands_the_forecast_to_the_baseline():
    assert lean_share(ACTUAL_KWH + 2, ACTUAL_KWH + 1, ACTUAL_KWH) == 1


def test_the_same_loss_from_one_unlucky_day_does_not():
    model_kwh = ACTUAL_KWH + 1
    model_kwh[3] += 14

    assert lean_share(model_kwh, ACTUAL_KWH + 1, ACTUAL_KWH) < 0.05
