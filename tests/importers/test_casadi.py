"""CasADi's problems, against its own values, derivatives and Ipopt."""

import operator
import random

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.problems import load
from tests.importers.owners import check_casadi, close

ca = pytest.importorskip("casadi")
QUIET = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes", "tol": 1e-10}}


def pendulum():
    opti = ca.Opti()
    x, u, _ = opti.variable(2, 7), opti.variable(1, 6), opti.variable()
    initial, limit = opti.parameter(2), opti.parameter(ca.MX.sym("limit"))
    for k in range(6):
        opti.subject_to(x[:, k + 1] == x[:, k] + 0.3 * ca.vertcat(x[1, k], u[k] - ca.sin(x[0, k])))
    opti.subject_to([x[:, 0] == initial, opti.bounded(-limit, u, limit), x[1, 1:] >= -0.7])
    opti.minimize(ca.sumsqr(x) + 0.1 * ca.sumsqr(u))
    opti.set_value(initial, [1, 0.5])
    opti.set_value(limit, 0.4)
    opti.set_initial(x, np.arange(14).reshape(2, 7) / 10)
    opti.set_linear_scale(u, 3)
    return opti, x, u, initial


def test_an_opti_has_its_blocks_optimum_and_multipliers():
    opti, x, u, initial = pendulum()
    model = load(opti)
    assert model.shapes("x") == {x.name(): (2, 7), u.name(): (6,)}
    assert model.shapes("theta") == {initial.name(): (2,), "limit": ()}
    check_casadi(model, {"x": opti.x, "p": opti.p, "f": opti.f, "g": opti.g})
    bm = bn.BatchModel(model)
    close(bm.start[:14], np.arange(14) / 10)
    sol = bn.solve(bm, {"limit": 0.3})
    opti.set_value(opti.p[2], 0.3)
    opti.solver("ipopt", QUIET)
    theirs = opti.solve()
    close(sol[x.name()], theirs.value(x), 1e-6)
    close(sol.y, theirs.value(opti.lam_g), 1e-5)

    bounded = load(opti, detect_simple_bounds=True, names={"u": u})
    assert (list(bounded.variables), bounded.ncon) == (["x_1", "u"], 12)
    close(bn.solve(bn.BatchModel(bounded))["u"], theirs.value(u), 1e-6)


@pytest.mark.parametrize("kind", ["SX", "MX"])
def test_a_dict_takes_the_arguments_of_its_solver(kind):
    x, p = getattr(ca, kind).sym("w", 3), getattr(ca, kind).sym("q", 2)
    nlp = {"x": x, "p": p, "f": ca.sumsqr(x - p[0]) + x[0] * x[1], "g": ca.vertcat(ca.sum1(x), x[0] - p[1])}
    arguments = {
        "x0": [1, 2, 3],
        "p": [2, 1.5],
        "lbx": 0,
        "ubx": [9, 9, 0.5],
        "lbg": [-ca.inf, 0],
        "ubg": [2.4, 1],
    }
    sol = bn.solve(bn.BatchModel(load(nlp, **arguments)))
    theirs = ca.nlpsol("solver", "ipopt", nlp, QUIET)(**arguments)
    assert sol.method == "active-set"
    for ours, key in ((sol["x"], "x"), (sol.dual("g"), "lam_g"), (sol.z_upper - sol.z_lower, "lam_x")):
        close(ours, theirs[key], 1e-6)
    bounds = bn.BatchModel(load(nlp | {"ubx": [2 * p[1], 1, 2]})).bounds(np.array([0, 4.0]))
    close(np.concatenate(bounds), [-np.inf] * 3 + [8, 1, 2] + [-np.inf] * 2 + [np.inf] * 2)


def test_a_fit_is_least_squares():
    opti, times = ca.Opti(), np.linspace(0, 2, 12)
    k, seen, weight = opti.variable(2), opti.parameter(12), opti.parameter()
    errors = k[0] * ca.exp(-k[1] * times) - seen
    opti.minimize(weight * errors.T @ errors / 2)
    opti.subject_to(k >= 0)
    opti.set_value(ca.vertcat(seen, weight), [*3 * np.exp(-times / 4), 2])
    sol = bn.solve(bn.BatchModel(load(opti, detect_simple_bounds=True)))
    assert sol.method == "least-squares"
    close(sol.x, [3, 0.25], 1e-6)


def test_every_operation():
    x = ca.SX.sym("x", 3)
    a, b, c = ca.vertsplit(x)
    unary = "exp log sqrt sin cos tan asin acos atan sinh cosh tanh asinh atanh erf log1p expm1 floor ceil"
    binary = "atan2 hypot fmin fmax fmod remainder copysign power le lt eq ne logic_and logic_or"
    rows = [getattr(ca, name)(a) for name in unary.split()]
    rows += [getattr(ca, name)(*pair) for name in binary.split() for pair in ((b, c), (a, b))]
    rows += [ca.acosh(b), ca.fabs(c), ca.sign(c), 1 / b, 2 * b, b**2.5, ca.if_else(c > 0, ca.sqrt(c), a * b)]
    nlp = {"x": x, "g": ca.vertcat(*rows)}
    check_casadi(load(nlp, x0=[0.4, 2.3, -0.8]), nlp)
    ties = np.array([[1.0, 3, -3, 5], [2] * 4, [0] * 4])
    close(bn.BatchModel(load({"x": x, "g": ca.remainder(a, b)})).constraints(ties), [1, -1, 1, 1])


def test_functions_and_operations_on_matrices():
    x, v = ca.MX.sym("x", 8), ca.MX.sym("v", 4)
    matrix = ca.diag(v) + v @ v.T + ca.triu(ca.DM.ones(4, 4))
    inner = ca.Function("inner", [v], [ca.solve(matrix, v) + ca.solve(matrix.T, v), ca.inv(matrix)[:, 0]])
    whole = ca.Function("whole", [v], [ca.sin(v), ca.norm_2(v)], {"never_inline": True})
    steps = ca.integrator(
        "steps", "rk", {"x": v, "ode": -(v**2)}, 0, 1, {"simplify": True, "number_of_finite_elements": 2}
    )
    rows = [*inner.map(2)(ca.reshape(x, 4, 2)), whole(x[:4])[1], steps(x0=x[4:])["xf"], ca.MX(1, 1)]
    nlp = {"x": x, "f": ca.logsumexp(x), "g": ca.veccat(*rows)}
    check_casadi(load(nlp, x0=np.arange(1, 9) / 4), nlp, second_order=False)


@pytest.mark.parametrize("method", ["linear", "bspline"])
def test_interpolants_inside_and_outside_their_grids(method):
    draw, x = np.random.default_rng(0), ca.MX.sym("x", 2, 5)
    grids = [[0, 0.3, 1, 1.5, 2], [-1, 0, 0.5, 1, 1.2, 2]]
    curve = ca.interpolant("curve", method, grids[:1], draw.normal(size=5))
    surface = ca.interpolant("surface", method, grids, draw.normal(size=60))  # of two components
    nlp = {"x": ca.vec(x), "f": ca.sumsqr(curve(x[0, :])), "g": ca.vec(surface(x))}
    model = load(nlp, x0=[0.2, 0.3, 1.8, -0.5, 0.7, 1.1, -1, 0.4, 3, 4])
    check_casadi(model, nlp, second_order=method != "linear")  # CasADi omits a bilinear cell's cross term


@pytest.mark.parametrize("seed", range(4))
def test_a_random_function_at_many_points(seed):
    draw, symbols = random.Random(seed), ca.SX.sym("s", 4)
    made = ca.vertsplit(symbols)
    for _ in range(12):
        unary = draw.choice([ca.sin, ca.tanh, operator.neg, lambda a: a**2 / 2, lambda a: 0.3 * a + 1])
        binary = draw.choice([operator.add, operator.sub, operator.mul, lambda a, b: a / (2 + b * b)])
        made.append(binary(unary(draw.choice(made)), draw.choice(made)))
    function = ca.Function("random", [symbols], [ca.vcat(made[-3:])])
    x, p = ca.MX.sym("x", 6), ca.MX.sym("p", 3)
    pool = [*ca.vertsplit(x), *ca.vertsplit(p), 0.5]
    results = ca.vcat([function(ca.vcat(draw.choices(pool, k=4))) for _ in range(5)])
    nlp = {"x": x, "p": p, "f": ca.sum1(results[::2]), "g": results}
    check_casadi(load(nlp, x0=np.arange(6) / 5, p=[0.3, 0.6, 0.9]), nlp, seed)


def test_dense_rows_and_many_short_sums_of_several_patterns():
    draw, x, p = np.random.default_rng(0), ca.SX.sym("x", 80), ca.SX.sym("p", 40)
    dense = draw.normal(size=(40, 30)) @ x[10:70:2] + x[10] - p
    stencil = x[2:] - 2 * x[1:-1] * p[0] + ca.sin(x[:-2]) + 3 * ca.sin(x[1:-1])
    rows = [stencil[:30], dense, x[::2] + x[1::2] + 1, stencil[30:], ca.sum1(x), x[0] * x[1]]
    nlp = {"x": x, "p": p, "f": ca.sumsqr(dense), "g": ca.vertcat(*rows)}
    check_casadi(load(nlp, x0=draw.normal(size=80), p=draw.normal(size=40)), nlp)


def test_sparse_and_symmetric_symbols_are_vectors_of_their_nonzeros():
    opti = ca.Opti()
    lower, symmetric = opti.variable(ca.Sparsity.lower(2)), opti.variable(2, 2, "symmetric")
    opti.minimize(ca.sumsqr(lower - ca.DM([[1, 2], [3, 4]])) + ca.sumsqr(symmetric - ca.DM([[1, 2], [4, 5]])))
    close(bn.solve(bn.BatchModel(load(opti))).x, [1, 3, 4, 1, 3, 5], 1e-6)


def ode():
    s = ca.MX.sym("s")
    return ca.integrator("flow", "cvodes", {"x": s, "ode": -s})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda opti, x: opti.set_domain(x, "integer"), r"x_1 is integer"),
        (lambda opti, x: opti.subject_to(x[:, :2] >= 0), "constraint 9 is a semidefinite"),
        (lambda opti, x: opti.subject_to(x[0] >= opti.parameter()), "p_3 has no value"),
        (lambda opti, x: opti.minimize(ca.erfinv(x[0])), "erfinv"),
        (lambda opti, x: opti.minimize(x[x[0]]), "an index that is an expression"),
        (lambda opti, x: opti.minimize(ode()(x0=x[0])["xf"]), r"flow \(CvodesInterface\).*simplify"),
    ],
)
def test_what_cannot_be_expressed_is_named(change, message):
    opti, x, *_ = pendulum()
    change(opti, x)
    with pytest.raises(ValueError, match=message):
        load(opti)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"f": x}, "f must be a scalar"),
        (lambda x: {"x": 2 * x}, "x must be symbols"),
        (lambda x: {"p": x}, "distinct symbols"),
        (lambda x: {"g": ca.SX.sym("stray")}, "also use stray"),
        (lambda x: {"g": ca.MX.sym("other")}, "g must be convertible to SX"),
        (lambda x: {"lbx": [0, 0, 0]}, r"lbx has shape \(3, 1\)"),
        (lambda x: {"ubx": x}, "the bounds may depend only on p"),
        (lambda x: {"h": x}, "key 'h'"),
    ],
)
def test_a_faulty_dict_is_explained(change, message):
    x = ca.SX.sym("x", 2)
    with pytest.raises(ValueError, match=message):
        load({"x": x, "f": ca.sumsqr(x)} | change(x))
