import copy
import functools
import pickle

import numpy as np
import pytest

import batchnlp as bn
from tests.bridges.twins import FIELDS, INSTANCES, projected, projection
from tests.solver.models import hs071, tank

torch = pytest.importorskip("torch")
from torch import func  # noqa: E402
from torch.autograd import functional  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from batchnlp.torch import Solver, UnsolvedError  # noqa: E402


def closed_form(theta):
    return projected(torch, theta)[0]


def instances(dtype=torch.float64):
    return torch.tensor(INSTANCES, dtype=dtype, requires_grad=True)


def gradient(x, theta):
    return torch.autograd.grad(x.sin().sum(), theta)[0]


@pytest.fixture(scope="module")
def solver():
    return Solver(projection(), tol=1e-9)


@pytest.fixture(scope="module")
def all_fields():
    return Solver(projection(), FIELDS, tol=1e-9)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_optimum_and_gradient_match_the_closed_form(solver, dtype):
    theta = instances(dtype)
    ours, theirs = solver(theta), closed_form(theta)
    solver(theta + 0.1)  # a later call leaves the graph alone
    assert_close(ours, theirs, atol=1e-6, rtol=0)
    assert_close(gradient(ours, theta), gradient(theirs, theta), atol=1e-6, rtol=0)


def test_gradcheck_in_both_modes(solver):
    assert torch.autograd.gradcheck(solver, instances()[:2], eps=1e-4, atol=1e-4, check_forward_ad=True)


MODES = {
    "jacobian": functional.jacobian,
    "jvp": lambda f, theta: functional.jvp(f, theta, theta.cos())[1],
    "hessian": functional.hessian,
    "func.hessian": lambda f, theta: func.vmap(func.hessian(f))(theta),
    "forward twice": lambda f, theta: func.jacfwd(func.jacfwd(f))(theta),
    "third order": lambda f, theta: func.jacrev(func.jacfwd(func.grad(f)))(theta[0]),
}


@pytest.mark.parametrize("mode", MODES)
def test_every_output_has_its_derivatives(all_fields, mode):
    def loss(function):
        return lambda theta: sum((output + i).sin().sum() for i, output in enumerate(function(theta)))

    theta, exact = instances().detach(), functools.partial(projected, torch)
    assert_close(all_fields(theta), exact(theta), atol=1e-6, rtol=0)
    assert_close(*(MODES[mode](loss(f), theta) for f in (all_fields, exact)), atol=1e-5, rtol=1e-5)


def test_second_derivatives_of_a_nonconvex_model_match_differences():
    solver, theta = Solver(hs071(), ("x", "y"), tol=1e-11), torch.tensor([25.0, 40.0], dtype=torch.float64)
    assert torch.autograd.gradgradcheck(solver, theta.requires_grad_(), eps=1e-4, check_fwd_over_rev=True)


def test_a_state_on_its_bound_has_one_sided_derivatives():
    solver, level = Solver(tank(), ("x", "objective")), torch.tensor([[0], [0.01], [1]], dtype=torch.float64)
    slopes = func.vmap(func.grad(lambda p: solver(p)[0][4]))(level)
    assert_close(slopes, torch.full_like(level, -130 / 181))
    curvature = functional.hessian(lambda p: solver(p[:, None])[1].sum(), level[:, 0])
    assert_close(curvature, 882 / 181 * torch.eye(3, dtype=torch.float64))


def test_a_warm_start_needs_fewer_iterations(all_fields):
    theta, hasty = instances(), Solver(projection(), mask=True, max_iter=3)
    x, _, *duals = all_fields(theta)
    earlier = bn.solve(bn.BatchModel(projection()), INSTANCES.T)
    assert not hasty(theta)[1].any()
    for start in (bn.Start(x, *duals), bn.Start({"x": x[:, :2], "s": x[:, 2]}, *duals), earlier):
        found, solved = hasty(theta, start)
        assert solved.all()
        assert_close(gradient(found, theta), gradient(closed_form(theta), theta), atol=1e-4, rtol=0)


def test_theta_by_blocks(solver):
    theta = instances()
    found = solver({"target": theta[:, :3], "cap": theta[:, 4:]})
    expected = closed_form(theta.index_fill(1, torch.tensor(3), 1))
    assert_close(found, expected)
    assert_close(gradient(found, theta), gradient(expected, theta))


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
    with pytest.raises(ValueError, match=r"x0.y must have shape \(B, 1\)"):
        solver(instances(), bn.Start(y=instances()))
    with pytest.raises(ValueError, match=r"must broadcast, but theta has \(4,\), x0 has \(2,\)"):
        solver(instances(), torch.zeros(2, 3))
    with pytest.raises(ValueError, match="theta has 'rom', which is no parameter: did you mean 'room'"):
        solver({"rom": torch.ones(4)})
    with pytest.raises(ValueError, match="outputs must be one or a tuple of x, y"):
        Solver(projection(), ("x", "duals"))
