import copy
import pickle

import numpy as np
import pytest

import batchnlp as bn

torch = pytest.importorskip("torch")
from torch.testing import assert_close  # noqa: E402

from batchnlp.torch import Solver, UnsolvedError  # noqa: E402


def projection():
    """The nearest point to `target` in a disc of squared radius `room`, and in an interval up to `cap`."""
    model = bn.Model()
    target, room, cap = (model.parameter(*pair) for pair in [("target", np.ones(3)), ("room", 1), ("cap", 1)])
    x, s = model.variable("x", 2), model.variable("s", lower=-5, upper=cap)
    model.maximize(-bn.sum((x - target[:2]) ** 2) - (s - target[2]) ** 2)
    model.constraint("disc", bn.sum(x**2), upper=room)
    return model


def closed_form(theta):
    point, height, room, cap = theta.split([2, 1, 1, 1], -1)
    shrink = (room.sqrt() / point.norm(dim=-1, keepdim=True)).clamp(max=1)
    return torch.cat([shrink * point, torch.minimum(height, cap)], -1)


def instances(dtype=torch.float64):
    rows = [[2, 1, 3, 1, 1], [0.2, -0.3, 0.5, 2, 1], [-1, 3, -2, 0.5, 0], [0.1, 0.1, 2, 1, -1]]
    return torch.tensor(rows, dtype=dtype, requires_grad=True)


def gradient(x, theta):
    return torch.autograd.grad(x.sin().sum(), theta)[0]


@pytest.fixture(scope="module")
def solver():
    return Solver(projection(), tol=1e-9)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_optimum_and_gradient_match_the_closed_form(solver, dtype):
    theta = instances(dtype)
    ours, theirs = solver(theta), closed_form(theta)
    solver(theta + 0.1)  # a later call leaves the graph alone
    assert_close(ours, theirs, atol=1e-6, rtol=0)
    assert_close(gradient(ours, theta), gradient(theirs, theta), atol=1e-6, rtol=0)


def test_gradcheck_in_both_modes(solver):
    assert torch.autograd.gradcheck(solver, instances()[:2], eps=1e-4, atol=1e-4, check_forward_ad=True)


def test_batch_axes_starts_and_copies(solver):
    theta = instances().reshape(2, 2, 5)
    expected = closed_form(theta)
    assert_close(solver(theta[0, 0]), expected[0, 0])
    assert_close(solver(theta, x0=torch.zeros(3)), expected)
    assert solver(theta[0, :0]).shape == (0, 3)
    for twin in (copy.deepcopy(solver), pickle.loads(pickle.dumps(solver))):
        assert_close(twin(theta), expected)


def test_an_unsolved_instance_raises_or_is_flagged(solver):
    theta = instances().detach()
    theta[1, 3], theta[3, 0] = -1, np.nan
    with pytest.raises(UnsolvedError, match="instance 1, 3;") as raised:
        solver(theta)
    assert raised.value.solution.solved.tolist() == [True, False, True, False]

    x, solved = Solver(projection(), mask=True, tol=1e-9)(theta.requires_grad_())
    assert solved.tolist() == [True, False, True, False]
    assert x.isfinite().all()
    assert_close(gradient(x, theta), gradient(closed_form(theta[solved]), theta), atol=1e-6, rtol=0)


def test_mistakes_are_named(solver):
    with pytest.raises(ValueError, match=r"theta must have shape \(B, 5\).*transpose"):
        solver(instances().T)
    with pytest.raises(ValueError, match=r"x0 must have shape \(B, 3\)"):
        solver(instances(), instances())
    with pytest.raises(TypeError, match="tolerance"):
        Solver(projection(), tolerance=1e-6)
