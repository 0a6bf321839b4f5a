"""Quadratic and linear programs whose matrices are the same in every instance."""

from functools import partial

import numpy as np
import scipy.linalg

import batchnlp as bn
from batchnlp.problems import load
from benchmarks.rivals.grids import draw_loads
from benchmarks.rivals.qp_forms import sparse_form
from benchmarks.rivals.qp_peers import daqp, highs, osqp, piqp
from benchmarks.rivals.race import Peer, Race


def linear_mpc(steps: int, count: int) -> Race:
    """Six oscillating masses with three bounded forces, which are all that condensing leaves."""
    rates = np.zeros((15, 15))  # of positions, speeds and forces
    rates[:6, 6:12], rates[6:12, :6] = np.eye(6), -2 * np.eye(6) + np.eye(6, k=1) + np.eye(6, k=-1)
    rates[6:12, 12:] = np.transpose([[1, -1, 0, 0, 0, 0], [0, 0, 1, 0, -1, 0], [0, 0, 0, 1, 0, -1]])
    move, limits = scipy.linalg.expm(0.5 * rates)[:12], np.r_[[4] * 12, [0.5] * 3]

    m = bn.Model()
    w = m.variable("w", (steps, 15), lower=-limits, upper=limits)
    last = m.variable("last", (1, 12), lower=-4, upper=4)
    m.constraint("initial", w[0, :12] - m.parameter("initial", default=np.zeros(12)), lower=0, upper=0)
    m.constraint("dynamics", bn.concatenate([w[1:, :12], last]) - w @ move.T, lower=0, upper=0)
    m.minimize(bn.sum(w**2) + bn.sum(last**2))
    bm, theta = bn.BatchModel(m), np.random.default_rng(0).uniform(-1, 1, (12, count))

    qp, rows, forces = sparse_form(bm), theta.T.copy(), np.flatnonzero(np.arange(15 * steps) % 15 >= 12)
    peers = [
        Peer("DAQP", partial(daqp, qp, rows, forces, is_hot=False)),
        Peer("PIQP", partial(piqp, qp, rows[: count // 16], "sparse_multistage"), is_far_behind=True),
        Peer("OSQP", partial(osqp, qp, rows[: count // 16]), is_far_behind=True),
    ]
    return Race(partial(bn.solve, bm, theta), lambda found: (found, found.x.T), 1e-3, peers)


def portfolio(assets: int, count: int) -> Race:
    """Long-only Markowitz with ten factors. θ is the expected returns."""
    random = np.random.default_rng(0)
    loadings, variance = random.normal(0, 0.6, (10, assets)), random.uniform(1, 3, assets) ** 2

    m = bn.Model()
    w, exposure = m.variable("w", assets, lower=0, upper=0.1, start=1 / assets), m.variable("exposure", 10)
    returns = m.parameter("returns", default=np.zeros(assets))
    m.minimize(bn.sum(2 * variance * w**2 - returns * w) + 2 * bn.sum(exposure**2))
    m.constraint("budget", bn.sum(w), lower=1, upper=1)
    m.constraint("factors", loadings @ w - exposure, lower=0, upper=0)
    bm, theta = bn.BatchModel(m), random.normal(6, 3, (assets, count))

    qp, rows = sparse_form(bm), theta.T[: count // 8].copy()
    peers = [
        Peer("DAQP", partial(daqp, qp, rows[: count // 16], np.arange(1, assets), is_hot=False)),
        Peer("PIQP", partial(piqp, qp, rows, "sparse_ldlt")),
        Peer("OSQP", partial(osqp, qp, rows)),
    ]
    return Race(partial(bn.solve, bm, theta), lambda found: (found, found.x.T), 1e-3, peers)


def dc_opf(case: str, count: int) -> Race:
    """An LP, whose optimum need not be unique, so the costs are compared."""
    model = load(f"pglib:{case}", formulation="dc")
    bm = bn.BatchModel(model)
    theta, lp = draw_loads(bm, count), sparse_form(bm)

    def cost(x: np.ndarray) -> np.ndarray:
        return x @ lp.q.constant

    rows, pg = theta.T.copy(), np.arange(bm.nvar)[model.variables["pg"]]
    free = pg[lp.x_lower[pg] < lp.x_upper[pg]][1:]  # the balance of power decides the first generator's
    peers = [
        Peer("DAQP", partial(daqp, lp, rows, free, is_hot=True, answer=cost)),
        Peer("HiGHS", partial(highs, lp, rows[: count // 8], cost), is_far_behind=True),
        Peer("PIQP", partial(piqp, lp, rows[: count // 32], "sparse_ldlt", cost), is_far_behind=True),
    ]
    return Race(partial(bn.solve, bm, theta), lambda found: (found, cost(found.x.T)), 1e-5, peers)
