from functools import partial

import numpy as np
import pytest

from tests.bridges import twins

jax = pytest.importorskip("jax")
import jax.numpy as jnp  # noqa: E402

from batchnlp.jax import evaluator  # noqa: E402

pytestmark = pytest.mark.usefixtures("double_precision")
OURS = evaluator(twins.model(), twins.OUTPUTS[:-1])


def by_hand(x, theta):
    return twins.by_hand(jnp, x, theta)[:-1]


def loss(function, x, theta):
    return sum(jnp.sin(output).sum() for output in function(x, theta))


def assert_close(ours, theirs, tolerance=1e-9):
    jax.tree.map(
        partial(np.testing.assert_allclose, rtol=tolerance, atol=tolerance, strict=True), ours, theirs
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-2)])
def test_values_and_gradients_match_jax(dtype, tolerance):
    x, theta = (array.astype(dtype) for array in twins.points(37))
    theirs = jax.jit(jax.vmap(by_hand))
    assert_close(OURS(x, theta), theirs(x, theta), tolerance)
    ours, theirs = (jax.grad(partial(loss, f), (0, 1)) for f in (OURS, theirs))
    assert_close(ours(x, theta), jax.jit(theirs)(x, theta), tolerance)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: f,
        lambda f: lambda x, theta: jax.jvp(f, (x, theta), (x**2, -theta)),
        lambda f: jax.jacfwd(f, 1),
        lambda f: jax.jacrev(f, (0, 1)),
        lambda f: jax.hessian(partial(loss, f), (0, 1)),
        lambda f: jax.jacrev(jax.grad(lambda *a: f(*a)[4]), 1),
        lambda f: jax.grad(jax.checkpoint(partial(loss, f))),
    ],
    ids=["value", "jvp", "jacfwd", "jacrev", "hessian", "reverse twice", "checkpoint"],
)
def test_transforms_under_jit_and_vmap(transform):
    ours, theirs = (jax.jit(jax.vmap(transform(f)))(*twins.points(5)) for f in (OURS, by_hand))
    assert_close(ours, theirs)


def test_batch_axes_broadcast_and_theta_has_defaults():
    x, theta = twins.points(2, 3)[0], twins.points(3)[1]
    theirs = jax.vmap(jax.vmap(by_hand), (0, None))
    assert_close(OURS(x, theta), jax.jit(theirs)(x, theta))
    assert_close(*(jax.jit(jax.grad(partial(loss, f), 1))(x, theta) for f in (OURS, theirs)))
    assert_close(jax.vmap(OURS, (1, None))(x[0].T, theta[0]), OURS(x[0], theta[0]))
    with jax.disable_jit():
        assert_close(OURS(x[0, 0]), OURS(x[0, 0], twins.DEFAULT))
    assert OURS(x[0, :0])[1].shape == (0, 4)


def test_descends_inside_scan():
    def descend(function, x, theta):
        slope = jax.grad(lambda x: function(x, theta)[4])
        return jax.lax.scan(lambda x, _: (x - 0.05 * slope(x), None), x, length=20)[0]

    assert_close(*(jax.vmap(partial(descend, f))(*twins.points(4)) for f in (OURS, by_hand)))


def test_mistakes_are_named():
    x, theta = twins.points(7)
    with pytest.raises(ValueError, match=r"x must have shape \(B, 5\).*transpose"):
        OURS(x.T, theta)
    with pytest.raises(ValueError, match="must broadcast"):
        OURS(x, theta[:2])
    with pytest.raises(TypeError, match="theta must be float64 or float32, got float16"):
        OURS(x, theta.astype(np.float16))
