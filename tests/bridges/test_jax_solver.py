from functools import partial

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.bridges import optimum
from tests.bridges.twins import FIELDS, INSTANCES, projected, projection

jax = pytest.importorskip("jax")
import jax.numpy as jnp  # noqa: E402

from batchnlp.jax import solver  # noqa: E402

OURS, EXACT = solver(projection(), FIELDS, tol=1e-9), partial(projected, jnp)
MODES = {
    "grad": lambda f: jax.jit(jax.vmap(jax.value_and_grad(f))),
    "jvp": lambda f: lambda theta: jax.jvp(f, (theta,), (jnp.cos(theta),)),
    "hessian": lambda f: jax.jit(jax.vmap(jax.hessian(f))),
    "reverse twice": lambda f: jax.jit(jax.jacrev(jax.jacrev(f))),
    "scan": lambda f: jax.hessian(
        lambda theta: jax.lax.scan(lambda c, t: (c + f(t + c / 1000), None), 0.0, theta)[0]
    ),
}


def loss(function):
    return lambda theta: sum(jnp.sin(output + i).sum() for i, output in enumerate(function(theta)))


def assert_close(ours, theirs, tolerance=1e-5):
    jax.tree.map(
        partial(np.testing.assert_allclose, rtol=tolerance, atol=tolerance, strict=True), ours, theirs
    )


@pytest.mark.parametrize("mode", MODES)
def test_derivatives_match_the_closed_form_and_solve_once(double_precision, monkeypatch, mode):
    solved = []

    def solve(bm, theta, *arguments, **options):
        solved.append(theta.shape[1])
        return bn.solve(bm, theta, *arguments, **options)

    monkeypatch.setattr(optimum, "solve", solve)
    assert_close(*(MODES[mode](loss(f))(INSTANCES) for f in (OURS, EXACT)))
    assert solved == ([1] * 4 if mode == "scan" else [4])


def test_a_call_without_derivatives_only_solves(double_precision, monkeypatch):
    monkeypatch.delattr(optimum, "Derivative")
    assert_close(OURS(INSTANCES.reshape(2, 2, 5)), EXACT(jnp.asarray(INSTANCES).reshape(2, 2, 5)))
    assert OURS(INSTANCES.astype(np.float32))[0].dtype == np.float32


def test_single_precision_still_tells_the_sides_of_a_kink_apart():
    theta = jnp.asarray(INSTANCES, jnp.float32).at[:2, 2].set(jnp.array([1 - 1e-6, 1 + 1e-6]))
    assert_close(*(jax.jit(jax.vmap(jax.jacfwd(f)))(theta) for f in (OURS, EXACT)))


def test_warm_starts_and_unsolved_instances(double_precision):
    hasty, (x, _, *duals) = solver(projection(), mask=True, max_iter=3), OURS(INSTANCES)
    assert not hasty(INSTANCES)[1].any()
    theta, start = jnp.asarray(INSTANCES).at[1, 3].set(-1), bn.Start(x, *duals)
    assert jax.jit(jax.vmap(hasty))(theta, start)[1].tolist() == [True, False, True, True]
    slopes = jax.grad(lambda theta: hasty(theta, start)[0].sum())(theta)
    assert_close(slopes, jax.grad(lambda theta: EXACT(theta)[0].sum())(INSTANCES).at[1].set(0), 1e-4)
    with pytest.raises(jax.errors.JaxRuntimeError, match="no optimum for instance 1;"):
        jax.block_until_ready(OURS(theta))


def test_blocks_and_mistakes(double_precision):
    assert_close(
        OURS({"target": INSTANCES[:, :3], "room": 1.0})[2], EXACT(np.c_[INSTANCES[:, :3], np.ones((4, 2))])[2]
    )
    with pytest.raises(ValueError, match=r"theta must have shape \(B, 5\).*transpose"):
        OURS(INSTANCES.T)
    with pytest.raises(TypeError, match="theta must be float64 or float32, got int"):
        OURS(np.ones(5, int))
