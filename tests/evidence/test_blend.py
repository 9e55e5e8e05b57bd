import numpy as np
from scipy import special

from htc_gym.evidence.blend import _logistic_regression


def test_the_blend_reaches_its_optimum_on_scores_of_any_scale_and_has_no_negative_weight():
    rng = np.random.default_rng(0)
    useful, misleading, noise = rng.normal(size=(3, 5000))
    targets = rng.random(5000) < special.expit(2 * useful - misleading - 3)
    inputs = np.stack([50 * useful - 400, 0.01 * (useful + noise), misleading, np.zeros(5000), np.ones(5000)])
    prior = np.array([0, 1, 1, 4, -1.5])

    weights = _logistic_regression(inputs, targets, prior, penalty=2.0)

    gradient = inputs @ (special.expit(weights @ inputs) - targets) + 2.0 * (weights - prior)
    assert weights[2] == 0
    assert gradient[2] > 0
    np.testing.assert_allclose(np.delete(gradient, 2), 0, atol=0.05)
