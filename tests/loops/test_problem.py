"""`Problem` against `BatchModel`."""

import numpy as np
import pytest
import scipy.sparse

import batchnlp as bn
from batchnlp.loops import Method, Problem
from tests.solver.models import hs071, perturbed


def with_products(is_sparse):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(24, 30))
    matrix = scipy.sparse.csr_array(matrix * (abs(matrix) > 1)) if is_sparse else matrix
    m = bn.Model()
    p = m.parameter("p", default=np.linspace(1, 2, 24))
    x = m.variable("x", 30, lower=-p[0], upper=0.5)
    m.maximize(bn.sum(bn.sin(matrix @ x) * p))
    m.constraint("rows", (matrix @ x**2)[:5] * p[:5], upper=p[5:10])
    return m


def unconstrained():
    m = bn.Model()
    m.minimize(bn.sum(m.variable("x", 2) ** 4))
    return m


def outputs(source, x, theta, y, v):
    """`theta` is a list of one for a `BatchModel`, and empty for a `Problem`."""
    bounds = source.bounds(*theta)
    return (
        source.objective(x, *theta),
        source.objective_gradient(x, *theta),
        source.objective_gradient(x, *theta, wrt="theta"),
        source.constraints(x, *theta),
        source.constraints_jacobian(x, *theta),
        source.constraints_jprod(x, *theta, v=v),
        source.constraints_jtprod(x, *theta, v=y),
        source.lagrangian_gradient(x, *theta, y=y, obj_weight=0.5),
        source.lagrangian_hessian(x, *theta, y=y, obj_weight=0.5),
        source.lagrangian_hprod(x, *theta, y=y, v=v),
        source.constraint_violations(x, *theta),
        source.bound_violations(x, *theta),
        *bounds,
        *source.bounds_jprod(*theta, v=source.objective_gradient(x, *theta, wrt="theta")),
        source.bounds_jtprod(*theta, v=(v, x, y, y)),
    )


MODELS = {
    "hs071": hs071,
    "unconstrained": unconstrained,
    "dense": lambda: with_products(False),
    "sparse": lambda: with_products(True),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_problem_gives_what_its_batch_model_does(name):
    bm, rng = bn.BatchModel(MODELS[name]()), np.random.default_rng(0)
    sizes = {"theta": bm.npar, "x": bm.nvar, "y": bm.ncon, "v": bm.nvar}
    method = Method(lambda theta, x, y, v: outputs(Problem(bm, theta), x, [], y, v), sizes)
    theta, (x, y, v) = perturbed(bm, 19), (rng.normal(size=(sizes[key], 19)) for key in "xyv")
    for found, expected in zip(method(theta, x, y, v), outputs(bm, x, [theta], y, v), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-10, strict=True)


def test_the_dense_matrices_multiply_as_the_products_do():
    def function(x, y, v):
        problem = Problem(hs071())
        jacobian = problem.jacobian_matrix(problem.constraints_jacobian(x))
        return jacobian @ v, problem.hessian_matrix(problem.lagrangian_hessian(x, y=y)) @ v

    bm, rng = bn.BatchModel(hs071()), np.random.default_rng(0)
    x, y, v = (rng.normal(size=(size, 5)) for size in (4, 2, 4))
    jv, hv = Method(function, {"x": 4, "y": 2, "v": 4})(x, y, v)
    np.testing.assert_allclose(jv, bm.constraints_jprod(x, v=v))
    np.testing.assert_allclose(hv, bm.lagrangian_hprod(x, y=y, v=v))


def test_a_weight_of_zero_leaves_its_terms_out():
    """Even those that are NaN, as the second row's and the objective's are in turn."""
    m = bn.Model()
    x = m.variable("x", 2)
    m.minimize(bn.sqrt(x[0]) / 3)
    m.constraint("c", [x[0] ** 3, bn.log(x[1]) * bn.sqrt(x[1])], lower=0)

    def hessians(x, y):
        problem = Problem(m)
        of_rows = problem.lagrangian_hessian(x, y=y, obj_weight=0.0)
        return problem.lagrangian_hessian(x, y=np.zeros(2)), of_rows

    of_objective, of_rows = Method(hessians, {"x": 2, "y": 2})(np.array([[4.0, -1], [-1, 1]]), [2.0, 5])
    np.testing.assert_allclose(of_objective[:, 0], [-1 / 96, 0])
    np.testing.assert_allclose(of_rows[:, 1], [-12, 0], atol=1e-14)
