import numpy as np
import pytest

import batchnlp as bn


def step_to_boundary(slack, step, tau):
    length = bn.minimum(1, bn.min(bn.where(step < 0, -tau * slack / step, np.inf)))
    return slack + length * step, length


def test_it_matches_numpy(device):
    function = bn.BatchFunction(step_to_boundary, {"slack": 50, "step": 50, "tau": ()}, device)
    rng = np.random.default_rng(0)
    slack, step = rng.uniform(0.1, 1, (50, 3)), rng.normal(size=(50, 3))
    length = np.minimum(1, np.where(step < 0, -0.99 * slack / step, np.inf).min(0))
    expected = slack + length * step
    moved, found = function(slack, step, 0.99, out=(slack, None))
    assert moved is slack
    np.testing.assert_allclose(found, length)
    np.testing.assert_allclose(slack, expected)
    with pytest.raises(TypeError, match="slack, step, tau"):
        function(slack)
