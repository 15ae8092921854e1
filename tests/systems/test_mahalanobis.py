import numpy as np
import pytest
import torch

from systems.parts.mahalanobis import ConditionDistances, precision


def test_precision_is_the_inverse_covariance():
    rows = np.random.default_rng(0).normal(size=(50, 6)) * np.geomspace(0.1, 10, 6)
    rows -= rows.mean(axis=0)
    found = precision(torch.tensor(rows.T @ rows), len(rows))
    np.testing.assert_allclose(found, np.linalg.inv(np.cov(rows.T)), rtol=1e-8)


@pytest.mark.parametrize("seed", range(8))
def test_a_loud_clip_is_far_even_if_the_training_frames_repeat(seed):
    """Their covariance is singular, and rounding makes some of its eigenvalues negative."""
    torch.manual_seed(seed)
    usual, loud = torch.randn(8, 32).repeat(10, 1), 100 * torch.randn(80, 32)
    distances = ConditionDistances([usual], np.zeros(1, int))
    near, far = distances.least([usual, loud], np.ones((2, 1), bool))
    assert far > 10 * near > 0
