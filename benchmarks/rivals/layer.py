"""DC3's dense QP as a differentiable layer: x, and the gradient of wᵀx in the equalities' right-hand side."""

from functools import partial
from typing import Any

import numpy as np
from scipy.linalg.lapack import dposv

import batchnlp as bn
from batchnlp.problems import dc3_samples, load
from benchmarks.rivals.qp_forms import Qp, condense, sparse_form
from benchmarks.rivals.qp_peers import Daqp, daqp_outcome
from benchmarks.rivals.race import Outcome, Peer, Race, Solver, batched


def qp_layer(size: int, count: int) -> Race:
    """Half as many equalities as variables, and as many inequalities. The gradients are compared."""
    bm, theta = bn.BatchModel(load(f"dc3:{size}")), np.ascontiguousarray(dc3_samples(size)[:, :count])
    w = np.random.default_rng(0).normal(size=size)

    def both_ways() -> tuple[bn.Solution, np.ndarray]:
        found = bn.solve(bm, theta)
        return found, bn.Sensitivity(bm, found).jtprod(w).T

    qp, rows = sparse_form(bm), theta.T.copy()
    peers = [
        Peer("DAQP with a NumPy adjoint", partial(_daqp, qp, rows[: count // 2], w)),
        Peer("Moreau", partial(_moreau, qp, rows[: count // 4], w), is_far_behind=True),
    ]
    return Race(both_ways, lambda found: found, 2e-2, peers)


def _daqp(qp: Qp, theta: np.ndarray, w: np.ndarray) -> Solver:
    """The adjoint is that of the equality-constrained QP on each instance's active set."""
    c = condense(qp, np.arange(len(w) // 2))
    solver, inverse = Daqp(c, is_hot=True), np.linalg.inv(c.H)
    gram, pushed = c.G @ inverse @ c.G.T, c.G @ inverse @ c.Z.T @ w
    unconstrained = (w - qp.P @ c.Z @ inverse @ c.Z.T @ w) @ c.lift
    by_multiplier = (qp.P @ c.Z @ inverse @ c.G.T - c.rows.T).T @ c.lift

    def run() -> tuple[Any, ...]:
        _, flags, details = solver.solve(theta)
        multipliers = np.zeros((len(theta), len(gram)))
        for row, each in zip(multipliers, details, strict=True):
            if len(active := each["lam"].nonzero()[0]):
                row[active] = dposv(gram.take(active, 0).take(active, 1), pushed[active])[1]
        return unconstrained + multipliers @ by_multiplier, flags, details

    return batched(run, lambda found: daqp_outcome(*found), is_serial=True)


def _moreau(qp: Qp, theta: np.ndarray, w: np.ndarray) -> Solver:
    """Its active-set method, which is faster here than its interior-point method."""
    import moreau

    P, A, equalities = qp.P.tocsr(), qp.A.tocsr(), int(qp.is_equality.sum())
    cones = moreau.Cones(num_zero_cones=equalities, num_nonneg_cones=A.shape[0] - equalities)
    settings = moreau.Settings(solver="active_set", device="cpu", batch_size=len(theta), enable_grad=True)
    solver = moreau.CompiledSolver(
        len(w), A.shape[0], P.indptr, P.indices, A.indptr, A.indices, cones, settings
    )
    solver.setup(P.data, A.data)
    costs, seeds = qp.q(theta), np.tile(w, (len(theta), 1))

    def run() -> np.ndarray:
        solver.solve(costs, qp.upper - qp.offset(theta))
        return solver.backward(seeds)["db"][:, :equalities]

    def read(gradients: np.ndarray) -> Outcome:
        solved = [status == moreau.SolverStatus.Solved for status in solver.info.status]
        return Outcome(gradients, solved, solver.info.iterations)

    return batched(run, read)
