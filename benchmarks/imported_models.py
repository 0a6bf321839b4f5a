"""Three models of about `size` rows or samples, written for us and in each library's usual style."""

from typing import Any

import casadi as ca
import cvxpy as cp
import numpy as np
import pyomo.environ as pyo

import batchnlp as bn

STEP = 0.05
INITIAL = np.array([0.3, 0.2, 0.1, -0.1])


def _runge_kutta(library: Any, state: list[Any], force: Any) -> list[Any]:
    """One step of a cart with a hanging pole."""

    def rates(_position: Any, angle: Any, speed: Any, spin: Any) -> list[Any]:
        sin, cos = library.sin(angle), library.cos(angle)
        push = (force + 0.1 * sin * (0.8 * spin**2 + 9.81 * cos)) / (1 + 0.1 * sin**2)
        return [speed, spin, push, -(push * cos + 9.81 * sin) / 0.8]

    slopes = [rates(*state)]
    for share in (0.5, 0.5, 1):
        slopes.append(rates(*(s + share * STEP * k for s, k in zip(state, slopes[-1], strict=True))))
    return [s + STEP / 6 * (a + 2 * b + 2 * c + d) for s, a, b, c, d in zip(state, *slopes, strict=True)]


def cart(size: int) -> bn.Model:
    steps, m = size // 4, bn.Model()
    x, u = m.variable("x", (4, steps + 1)), m.variable("u", steps, lower=-2, upper=2)
    initial = m.parameter("initial", INITIAL)
    m.constraint("step", x[:, 1:] - bn.stack(_runge_kutta(bn, list(x[:, :-1]), u)), lower=0, upper=0)
    m.constraint("first", x[:, 0], lower=initial, upper=initial)
    m.minimize(bn.sum(x**2) + 0.1 * bn.sum(u**2))
    return m


def cart_Pyomo(size: int) -> Any:
    steps, m = size // 4, pyo.ConcreteModel()
    m.x, m.u = pyo.Var(range(4), range(steps + 1)), pyo.Var(range(steps), bounds=(-2, 2))
    m.initial = pyo.Param(range(4), initialize=dict(enumerate(INITIAL)), mutable=True)
    ends = [_runge_kutta(pyo, [m.x[i, t] for i in range(4)], m.u[t]) for t in range(steps)]
    m.step = pyo.Constraint(range(4), range(steps), rule=lambda m, i, t: m.x[i, t + 1] == ends[t][i])
    m.first = pyo.Constraint(range(4), rule=lambda m, i: m.x[i, 0] == m.initial[i])
    m.cost = pyo.Objective(expr=sum(x**2 for x in m.x.values()) + 0.1 * sum(u**2 for u in m.u.values()))
    return m


def cart_CasADi(size: int) -> Any:
    state, force = ca.SX.sym("state", 4), ca.SX.sym("force")
    step = ca.Function("step", [state, force], [ca.vertcat(*_runge_kutta(ca, ca.vertsplit(state), force))])
    steps, opti = size // 4, ca.Opti()
    x, u, initial = opti.variable(4, steps + 1), opti.variable(steps), opti.parameter(4)
    for t in range(steps):
        opti.subject_to(x[:, t + 1] == step(x[:, t], u[t]))
    opti.subject_to([x[:, 0] == initial, opti.bounded(-2, u, 2)])
    opti.minimize(ca.sumsqr(x) + 0.1 * ca.sumsqr(u))
    opti.set_value(initial, INITIAL)
    return opti


A = np.eye(4) + STEP * np.array([[0, 0, 1, 0], [0, 0, 0, 1], [-2, 1, -0.1, 0], [1, -2, 0, -0.1]])
B = STEP * np.array([[0], [0], [1], [0.2]])


def masses(size: int) -> bn.Model:
    steps, m = size // 4, bn.Model()
    x, u = m.variable("x", (4, steps + 1)), m.variable("u", (1, steps), lower=-0.2, upper=0.2)
    initial = m.parameter("initial", INITIAL)
    m.constraint("step", x[:, 1:] - A @ x[:, :-1] - B @ u, lower=0, upper=0)
    m.constraint("first", x[:, 0], lower=initial, upper=initial)
    m.minimize(bn.sum(x**2) + 0.1 * bn.sum(u**2))
    return m


def masses_Pyomo(size: int) -> Any:
    m = cart_Pyomo(size)
    m.u.setlb(-0.2)
    m.u.setub(0.2)
    for i, t in m.step:
        m.step[i, t] = m.x[i, t + 1] == sum(A[i, j] * m.x[j, t] for j in range(4)) + B[i, 0] * m.u[t]
    return m


def masses_CasADi(size: int) -> Any:
    steps = size // 4
    x, u, initial = ca.SX.sym("x", 4, steps + 1), ca.SX.sym("u", 1, steps), ca.SX.sym("initial", 4)
    limits = np.append(np.full(x.numel(), np.inf), np.full(steps, 0.2))
    nlp = {"x": ca.veccat(x, u), "p": initial, "f": ca.sumsqr(x) + 0.1 * ca.sumsqr(u)}
    nlp["g"] = ca.veccat(x[:, 1:] - A @ x[:, :-1] - B @ u, x[:, 0] - initial)
    return nlp | {"p0": INITIAL, "lbx": -limits, "ubx": limits, "lbg": 0, "ubg": 0}


def masses_CVXPY(size: int) -> Any:
    steps = size // 4
    x, u, initial = cp.Variable((4, steps + 1)), cp.Variable((1, steps)), cp.Parameter(4, value=INITIAL)
    rows = [x[:, t + 1] == A @ x[:, t] + B @ u[:, t] for t in range(steps)]
    cost = cp.sum_squares(x) + 0.1 * cp.sum_squares(u)
    return cp.Problem(cp.Minimize(cost), [*rows, x[:, 0] == initial, cp.abs(u) <= 0.2])


def _decay(size: int) -> tuple[np.ndarray, np.ndarray]:
    times = np.linspace(0, 4, size)
    return times, 2 * np.exp(-0.7 * times) + 0.3 + np.random.default_rng(0).normal(0, 0.05, size)


def fit(size: int) -> bn.Model:
    (times, samples), m = _decay(size), bn.Model()
    k, seen = m.variable("k", 3, start=1.0), m.parameter("seen", samples)
    m.minimize(bn.sum((k[0] * bn.exp(-k[1] * times) + k[2] - seen) ** 2))
    return m


def fit_Pyomo(size: int) -> Any:
    (times, samples), m = _decay(size), pyo.ConcreteModel()
    m.k = pyo.Var(range(3), initialize=1)
    m.seen = pyo.Param(range(size), initialize=dict(enumerate(samples)), mutable=True)
    errors = (m.k[0] * pyo.exp(-m.k[1] * t) + m.k[2] - m.seen[i] for i, t in enumerate(times))
    m.cost = pyo.Objective(expr=sum(error**2 for error in errors))
    return m


def fit_CasADi(size: int) -> Any:
    (times, samples), k, seen = _decay(size), ca.MX.sym("k", 3), ca.MX.sym("seen", size)
    cost = ca.sumsqr(k[0] * ca.exp(-k[1] * times) + k[2] - seen)
    return {"x": k, "p": seen, "f": cost, "x0": 1, "p0": samples}


# Ours comes first.
MODELS = {
    "cart": (cart, cart_Pyomo, cart_CasADi),
    "masses": (masses, masses_Pyomo, masses_CasADi, masses_CVXPY),
    "fit": (fit, fit_Pyomo, fit_CasADi),
}
