"""Derivatives that add into shared places, over the batch sizes, threads and strides that change the plan."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import batchnlp as bn
from tests.modes import run_terms

MATRIX = np.random.default_rng(0).normal(size=(30, 200)) / 15
LAYOUTS = {
    "C order": np.ascontiguousarray,
    "Fortran order": np.asfortranarray,
    "gaps and reversed rows": lambda array: np.repeat(array[::-1], 3, axis=1)[::-1, 1::3],
}


def coupled(xp, x):
    left, middle, right = x[:-2], x[1:-1], x[2:]
    wave = xp.exp(xp.sin(left * right) + xp.cos(middle))
    # A sum inside a term needs a further stage, and the product reads a slice of the input.
    coupling = xp.sin(wave.sum() / 500) * (wave * middle).sum()
    return coupling + xp.tanh(MATRIX @ x[7:207]).sum(), wave * x[0] + middle**2 * left


def grid(xp, x):
    centre = x[1:-1, 1:-1]
    slopes = (x[1:, 1:] - x[:-1, 1:]) ** 2 + (x[1:, 1:] - x[1:, :-1]) ** 2
    flux = x[:-2, 1:-1] * x[2:, 1:-1] + xp.sin(x[1:-1, :-2] - x[1:-1, 2:]) * centre
    return xp.sqrt(1 + slopes).sum(), flux - xp.exp(centre)


def stencil(xp, x):
    left, middle, right = x[:-2], x[1:-1], x[2:]
    return ((x[:-1] ** 2 - x[1:]) ** 2).sum(), xp.sin(middle - right) * left + middle**3


def expected(formulas, shape, x, y, v):
    """∇f, Jᵀy and Hv of each column, by JAX."""

    def one(x, y, v):
        def lagrangian(x, weight, y):
            f, c = formulas(jnp, x.reshape(shape))
            return weight * f + c.reshape(-1) @ y

        gradient = jax.grad(lagrangian)
        hprod = jax.grad(lambda x: gradient(x, 1.0, y) @ v)
        return gradient(x, 1.0, 0 * y), gradient(x, 0.0, y), hprod(x)

    with jax.enable_x64(True):
        return [np.asarray(result) for result in jax.jit(jax.vmap(one, 1, 1))(x, y, v)]


@pytest.mark.parametrize(("formulas", "shape"), [(stencil, (700,)), (grid, (21, 23)), (coupled, (333,))])
def test_derivatives_in_every_layout(formulas, shape, restore_threads):
    m = bn.Model()
    f, c = formulas(bn, m.variable("x", shape))
    m.minimize(f)
    m.constraint("c", c, upper=0)
    bm, rng = bn.BatchModel(m), np.random.default_rng(1)
    for columns in (1, 6, 70, 600):
        arrays = [rng.uniform(-1, 1, (rows, columns)) for rows in (bm.nvar, bm.ncon, bm.nvar)]
        gradient, jtprod, hprod = expected(formulas, shape, *arrays)
        for threads, layout in itertools.product((1, 2, 5), LAYOUTS):
            bn.set_num_threads(threads)
            x, y, v = map(LAYOUTS[layout], arrays)
            case = f"{columns} columns, {threads} threads, {layout}"
            check = functools.partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-9, err_msg=case)
            out = np.full_like(x, np.nan)
            check(bm.objective_gradient(x, out=out), gradient)
            check(bm.constraints_jtprod(x, v=y, out=out), jtprod)
            check(bm.lagrangian_hprod(x, y=y, v=v), hprod)
            if formulas is not coupled:  # whose Hessian is dense
                check(symmetric_product(*bm.hessian_structure(), bm.lagrangian_hessian(x, y=y), v), hprod)


def symmetric_product(rows, columns, lower, v):
    product = np.zeros(v.shape)
    np.add.at(product, rows, lower * v[columns])
    np.add.at(product, columns, lower * v[rows] * (rows != columns)[:, None])
    return product


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("size", [2, 3, 5, 8, 9])
def test_short_instances_that_follow_each_other(size, dtype):
    step = bn.BatchFunction(lambda a, b: (a * b[::-1], a[1:] + 1), {"a": size, "b": size}, dtype=dtype)
    for columns in (2, 16, 37, 5000):
        a, b = np.random.default_rng(columns).normal(size=(2, columns, size)).astype(dtype)
        products, sums = np.full((columns + 2, size), 7, dtype), np.empty((columns, size - 1), dtype)
        step(a.T, b.T, out=(products[1:-1].T, sums.T))
        np.testing.assert_array_equal(products[1:-1], a * b[:, ::-1])
        np.testing.assert_array_equal(sums, a[:, 1:] + 1)
        assert (products[[0, -1]] == 7).all()


@pytest.mark.parametrize(("mode", "is_packed"), [("interpret", False), ("compile", False), ("compile", True)])
@pytest.mark.parametrize(("formulas", "shape"), [(stencil, (700,)), (grid, (21, 23))])
def test_one_instance_at_a_time(formulas, shape, mode, is_packed, monkeypatch, restore_threads):
    monkeypatch.setattr("batchnlp.kernels.cpu.routes._COPY", 10**6)
    run_terms(monkeypatch, mode)
    if is_packed:
        monkeypatch.setattr("batchnlp.kernels.cpu.routes._PACKED_BYTES", 0)
        monkeypatch.setattr("batchnlp.kernels.cpu.routes._jumps", lambda program, buffer: np.inf)
    m = bn.Model()
    f, c = formulas(bn, m.variable("x", shape))
    m.minimize(f)
    m.constraint("c", c, upper=0)
    bm, rng = bn.BatchModel(m), np.random.default_rng(2)
    arrays = [rng.uniform(-1, 1, (rows, 41)) for rows in (bm.nvar, bm.ncon, bm.nvar)]
    results = expected(formulas, shape, *arrays)
    for columns, threads, gap in itertools.product((1, 3, 41), (1, 2, 5), (1, 3)):
        bn.set_num_threads(threads)
        x, y, v, out = (np.repeat(a.T[:columns], gap, axis=1)[:, ::gap].T for a in (*arrays, arrays[0]))
        gradient, jtprod, hprod = (result[:, :columns] for result in results)
        np.testing.assert_allclose(bm.objective_gradient(x, out=out), gradient, atol=1e-9)
        np.testing.assert_allclose(bm.constraints_jtprod(x, v=y, out=out), jtprod, atol=1e-9)
        np.testing.assert_allclose(bm.lagrangian_hprod(x, y=y, v=v, out=out), hprod, atol=1e-9)
        np.testing.assert_allclose(bm.objective(x), [formulas(np, one.reshape(shape))[0] for one in x.T])
