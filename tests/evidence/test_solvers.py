import numpy as np
import torch
from scipy import sparse

from htc_gym.evidence.solvers import svm
from htc_gym.evidence.solvers.ridge import fit_kernel_ridge


def test_a_large_ridge_solved_in_blocks_is_that_of_the_inverse():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(600, 20))
    targets = rng.integers(2, size=(600, 4)) * [1.0, 0, 1, 1]
    inverse = np.linalg.inv(points @ points.T + 0.3 * np.eye(600))
    left_out, coefficients = fit_kernel_ridge(torch.tensor(points @ points.T), torch.tensor(targets), 0.3, 330)
    np.testing.assert_allclose(coefficients, inverse @ targets, atol=1e-8)
    np.testing.assert_allclose(left_out, (targets - inverse @ targets / inverse.diagonal()[:, None])[330:], atol=1e-8)


def test_svms_are_the_same_with_the_compiled_loop_as_with_torch(monkeypatch):
    vectors = sparse.random_array((300, 200), density=0.05, format="csr", dtype=np.float32, rng=0)
    gold = torch.tensor(np.random.default_rng(0).random((300, 19)) < 0.3)
    with_torch = svm.fit_svms(vectors, gold)
    monkeypatch.setattr(svm, "_FEWEST_COMPILED_BLOCKS", 0)
    torch.testing.assert_close(svm.fit_svms(vectors, gold), with_torch, rtol=0, atol=0)
