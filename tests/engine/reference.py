"""JAX as the independent reference for formulas that are written once against a namespace."""

import types

import jax
import jax.numpy as jnp
import numpy as np

import batchnlp as bn

jax.config.update("jax_enable_x64", True)

_SPECIAL = {
    "max": lambda a: a[jnp.argmax(a)],  # jnp.max can give a NaN slope, if XLA rounds its operand twice
    "min": lambda a: a[jnp.argmin(a)],
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
    "softplus": jax.nn.softplus,
    "erf": jax.scipy.special.erf,
    "logsumexp": jax.scipy.special.logsumexp,
    "norm": lambda a, axis=None: jnp.sqrt(jnp.sum(a**2, axis=axis)),
    "segment_sum": lambda values, ids, count: jax.ops.segment_sum(values, np.asarray(ids), count),
}
JAX = types.SimpleNamespace(
    **{name: getattr(jnp, name) for name in bn.__all__ if hasattr(jnp, name)} | _SPECIAL
)


def build(formula, nvar, npar):
    """`formula(namespace, x, theta)` gives the objective and a list of constraint arrays."""
    model = bn.Model()
    objective, constraints = formula(bn, model.variable("x", nvar), model.parameter("p", np.ones(npar)))
    model.minimize(objective)
    for i, body in enumerate(constraints):
        model.constraint(f"c{i}", body, lower=0)
    return model


def dense_derivatives(formula, nvar):
    """A function of (x, θ) stacked, y and the weight, giving f, c, ∇f, J and H in both x and θ."""

    def values(z):
        objective, constraints = formula(JAX, z[:nvar], z[nvar:])
        return objective, jnp.concatenate([jnp.zeros(0), *(jnp.ravel(body) for body in constraints)])

    def everything(z, y, weight):
        hessian = jax.hessian(lambda z: weight * values(z)[0] + y @ values(z)[1])(z)
        return *values(z), *jax.jacfwd(values)(z), hessian

    options = {"xla_backend_optimization_level": 0}
    return jax.jit(jax.vmap(everything, in_axes=-1, out_axes=-1), compiler_options=options)


def densify(structure, values, shape):
    rows, columns = structure
    assert (np.diff(rows * shape[1] + columns) > 0).all(), "entries must be sorted and distinct"
    matrix = np.zeros(shape + values.shape[1:])
    matrix[rows, columns] = values
    return matrix


def assert_matches_jax(
    formula, nvar, npar, device, columns=3, seed=0, blocks=("x", "theta"), dtype=np.float64
):
    bm = bn.BatchModel(build(formula, nvar, npar), device, dtype)
    rng = np.random.default_rng(seed)
    z, v = rng.uniform(-1, 1, (2, nvar + npar, columns))
    y, weight = rng.normal(size=(bm.ncon, columns)), rng.normal(size=columns)
    f, c, gradient, jacobian, hessian = map(np.asarray, dense_derivatives(formula, nvar)(z, y, weight))
    span = {"x": slice(nvar), "theta": slice(nvar, None)}
    point, duals = (z[:nvar], z[nvar:]), {"y": y, "obj_weight": weight}

    def close(ours, theirs, what):
        tolerance = 1e-10 if dtype == np.float64 else 2e-4
        assert np.isfinite(theirs).all()
        scale = max(1, np.abs(theirs).max(initial=0))
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * scale, err_msg=str(what))

    close(bm.objective(*point), f, "objective")
    close(bm.constraints(*point), c, "constraints")
    for a in blocks:
        block = jacobian[:, span[a]]
        close(bm.objective_gradient(*point, wrt=a), gradient[span[a]], ("gradient", a))
        values = bm.constraints_jacobian(*point, wrt=a)
        close(densify(bm.jacobian_structure(a), values, block.shape[:2]), block, ("jacobian", a))
        close(bm.constraints_jprod(*point, v=v[span[a]], wrt=a), (block * v[span[a]]).sum(1), ("jprod", a))
        transposed = (block * y[:, None]).sum(0)
        close(bm.constraints_jtprod(*point, v=y, wrt=a), transposed, ("jtprod", a))
        close(bm.lagrangian_gradient(*point, **duals, wrt=a), weight * gradient[span[a]] + transposed, a)
        for b in blocks:
            block = hessian[span[a], span[b]]
            wanted = block * np.tri(len(block))[..., None] if a == b else block
            values = bm.lagrangian_hessian(*point, **duals, wrt=(a, b))
            close(densify(bm.hessian_structure((a, b)), values, block.shape[:2]), wanted, ("hessian", a, b))
            product = bm.lagrangian_hprod(*point, **duals, v=v[span[b]], wrt=(a, b))
            close(product, (block * v[span[b]]).sum(1), ("hprod", a, b))
    return bm
