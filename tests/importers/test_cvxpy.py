"""CVXPY's problems, against its own values and Clarabel."""

import numpy as np
import pytest
import scipy.sparse

import batchnlp as bn
from batchnlp.problems import load
from tests.importers.owners import close, jacobian

cp = pytest.importorskip("cvxpy")


def solved_alike(problem, **options):
    sol = bn.solve(bn.BatchModel(load(problem, **options)))
    assert sol.solved
    close(sol.objective, problem.solve(solver="CLARABEL", canon_backend="SCIPY"), 1e-6)
    return sol


@pytest.mark.parametrize("sign", [1, -1])
def test_blocks_optima_and_duals(sign):
    X, goal = cp.Variable((2, 3), name="X"), cp.Parameter((2, 3), name="goal", value=np.ones((2, 3)))
    most = cp.Parameter(value=1.0)
    t = cp.Variable(bounds=[-most, most])
    rows = [cp.sum(X, axis=0) == t, (X[0] >= -0.2).set_label("floor"), X[1, 0] <= X[0, 1], cp.NonNeg(0.6 - X)]
    cost = cp.sum_squares(X - goal) - t
    problem = cp.Problem(cp.Minimize(cost) if sign == 1 else cp.Maximize(-cost), [*rows, cp.abs(X[1]) <= 0.5])
    model = load(problem)
    assert model.shapes("x") == {"X": (2, 3), t.name(): ()}
    assert list(model.constraints) == ["c0", "floor", "c2", "c3", "c4"]
    goal.value, most.value = np.array([[1, -2, 0.3], [2, 0.1, -3]]), 0.15
    sol = bn.solve(bn.BatchModel(model), {"goal": goal.value, most.name(): 0.15})
    assert sol.method == "active-set"
    close(sol.objective, problem.solve(solver="CLARABEL"), 1e-6)
    close(sol["X"], X.value, 1e-5)
    for name, row in zip(model.constraints, problem.constraints, strict=True):
        close(abs(sol.dual(name)) if name == "c4" else sol.dual(name), row.dual_value, 1e-4)


@pytest.mark.parametrize("seed", range(2))
def test_affine_atoms_and_functions_of_parameters(seed):
    draw = np.random.default_rng(seed)
    X, P = cp.Variable((3, 3)), cp.Parameter((3, 3))
    X.value, P.value = draw.normal(size=(2, 3, 3))
    S, v = scipy.sparse.random_array((3, 3), density=0.5, rng=draw), draw.normal(size=3)
    # fmt: off
    bodies = [
        X.T @ P, S @ X, X @ S, v @ X, cp.multiply(S, X), X / 3 + v, X[::-1, 1:], X[[0, 2], [1, 1]], X[-1],
        cp.reshape(X[:2], (3, 2), order="F"), cp.vec(X, order="C"), cp.hstack([X, P]), cp.vstack([X[0], v]),
        cp.diag(X, 1), cp.diag(X[0]), cp.upper_tri(X), cp.trace(X), cp.cumsum(X, 1), cp.diff(X),
        cp.kron(P, X), cp.convolve(v, X[1]), cp.sum(X, 1, keepdims=True), X[0, 0] + P,
        sum(X[i % 3] * i for i in range(7)), P**3 @ X,
        *(X[0, 0] * f for f in (cp.abs(P), cp.max(P, 0), cp.minimum(P, 0), cp.norm(P, 2, 1), cp.norm1(P))),
    ]
    # fmt: on
    bm = bn.BatchModel(load(cp.Problem(cp.Minimize(0), [body <= 0 for body in bodies])))

    def values():
        found = [body.value for body in bodies]
        return np.concatenate([np.ravel(a.toarray() if scipy.sparse.issparse(a) else a) for a in found])

    close(bm.constraints(bm.start), before := values())
    X.value = X.value + (step := draw.normal(size=(3, 3)))
    close(jacobian(bm, bm.start, None) @ step.ravel(), values() - before)


@pytest.mark.parametrize(
    "penalty",
    [
        lambda X: cp.norm1(X) + cp.sum(cp.norm(X, "inf", axis=0)) + cp.square(cp.max(cp.abs(X))),
        lambda X: cp.sum(cp.maximum(X, 0.3, -X[0]) - cp.minimum(X, 1)) - cp.sum(cp.min(X, axis=1)),
        lambda X: cp.sum(cp.huber(X, cp.Parameter(nonneg=True, value=0.4))) + cp.tv(X[0]),
        lambda X: cp.sum(cp.sum_largest(X, 1.5, axis=1)) + cp.dotsort(X, [2, -1, 0.5]) + cp.sum(cp.cummax(X)),
        lambda X: cp.quad_form(X[0], np.eye(3) + 1) + cp.norm(X[1]) ** 2 + cp.quad_over_lin(X, 4),
        lambda X: cp.sum(cp.logistic(X) + cp.exp(X)) + cp.log_sum_exp(X),
    ],
)
def test_convex_atoms(penalty):
    X, goal = cp.Variable((2, 3)), np.random.default_rng(0).normal(0, 3, (2, 3))
    solved_alike(cp.Problem(cp.Minimize(cp.sum_squares(X - goal) + penalty(X)), [cp.sum(cp.pos(X)) <= 2]))


@pytest.mark.filterwarnings("ignore:Reading from a sparse")
def test_attributes_of_variables():
    attributes = [{"symmetric": True}, {"diag": True}, {"nonpos": True}, {"sparsity": ([0, 1], [1, 1])}]
    attributes += [{"nonneg": True, "bounds": [-1, 0.5]}]
    variables, goal = [cp.Variable((2, 2), **each) for each in attributes], np.array([[1, -2], [3, 4]])
    solved_alike(cp.Problem(cp.Minimize(sum(cp.sum_squares(X - goal) for X in variables))))
    some, every = cp.Variable(2, boolean=[(1,)]), cp.Variable(boolean=True)
    model = load(cp.Problem(cp.Minimize(cp.sum(some) + every)), relax_integers=True)
    close(np.concatenate(bn.BatchModel(model).bounds()), [-np.inf, 0, 0, np.inf, 1, 1])


def test_a_regression_is_least_squares():
    draw, x = np.random.default_rng(0), cp.Variable(4)
    A, b = cp.Parameter((9, 4), value=draw.normal(size=(9, 4))), draw.normal(size=9)
    cost = cp.norm(A @ x - b) ** 2 + cp.quad_form(x, np.diag([1, 2, 3, 4]))
    assert solved_alike(cp.Problem(cp.Minimize(cost))).method == "least-squares"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (lambda x: cp.norm(x) <= 1, "constraint c0: the 2-norm .* second-order cone"),
        (lambda x: cp.SOC(x[0], x), r"second-order cone \(SOC\)"),
        (lambda x: cp.diag(x) >> 0, "semidefinite cone"),
        (lambda x: cp.geo_mean(x) >= 1, "GeoMean"),
        (lambda x: cp.square(x) >= 1, "DCP"),
        (lambda x: x == cp.Variable(2, name="n", integer=True), "variable n: integer"),
        (lambda x: x == cp.Variable((2, 2), name="S", PSD=True)[0], "variable S: the semidefinite"),
        (lambda x: x == cp.Variable(2, complex=True), "complex"),
        (lambda x: x == cp.CallbackParam(lambda: 1), "CallbackParam"),
        (lambda x: x == cp.Parameter(2, name="p"), "parameter p: it has no value"),
    ],
)
def test_what_cannot_be_expressed_is_named(row, message):
    x = cp.Variable(2)
    with pytest.raises(ValueError, match=message):
        load(cp.Problem(cp.Minimize(cp.sum(x)), [row(x)]))
